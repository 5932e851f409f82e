# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The ConnectX rail's tuning on cxsim's cost model, whose virtual clock no other load changes."""

import importlib.util
import os
import re
import subprocess

import pytest

from support.harness import BUILD, TIMEOUT, TOP

MEASURE = TOP / "devtools/measure-connectx.py"
spec = importlib.util.spec_from_file_location("measure", MEASURE)
measure = importlib.util.module_from_spec(spec)
spec.loader.exec_module(measure)
PCIE, BOTH = measure.CASES["pcie"], measure.CASES["share"]
ONE_PORT = measure.tack("mlx5_0")

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="only on x86-64")


def learned(case, queues, order="wqe", devices=ONE_PORT, first="", time=20_000):
    runs = [f"{first} for={time}".strip(), "for=5000"]
    return measure.play(case, queues, order, devices, runs)[1]


@pytest.mark.parametrize("order, small_share", [("wqe", 11 / 43), ("bytes", 8 / 9),
                                                ("queue", 1 / 2)])
def test_each_order_shares_the_card_in_its_own_way(order, small_share):
    """The small packets go inline, 11 to a WQE, and the long ones as 32 pointers."""
    case = measure.Case("", "sizes=64/512", "--wire-gbps 10")
    rate = learned(case, 2, order, first="inline=76", time=5000)
    assert rate.inlined == pytest.approx(small_share, abs=0.03)


@pytest.mark.parametrize("order", measure.ORDERS)
def test_many_queues_learn_together(order):
    rate = learned(PCIE, 16, order)
    assert rate.setting == "to76" and rate.mpps > 160


def test_the_figures_are_true_where_each_queue_is_emptied_in_one_go(capsys, monkeypatch):
    monkeypatch.setenv("TACK_VERBOSE", "1")
    rate = learned(measure.MIXED, 32, "queue")
    in_use = re.search(r"\* \S+ +([\d.]+)", capsys.readouterr().err)
    assert float(in_use[1]) == pytest.approx(rate.mpps, rel=0.04) and rate.mpps > 76


def test_two_ports_of_one_card_learn_together(monkeypatch, capsys):
    monkeypatch.setenv("TACK_VERBOSE", "1")
    card = measure.Case("", PCIE.traffic, PCIE.options + " --dual-port")
    rate = learned(card, 1, devices=measure.tack("mlx5_0", "mlx5_1"))
    assert rate.setting == "to76" and 160 < rate.mpps < 170
    assert "the total of 2 queues on one card" in capsys.readouterr().err


def test_a_queue_with_a_fixed_setting_counts_in_the_total():
    """Inlining shrinks the first queue's share of the card, but the others gain more."""
    rate = learned(PCIE, 8, first="inline=auto" + "/always" * 7)
    assert rate.setting == "to76"


def test_a_queue_with_time_to_spare_leaves_the_reads_to_one_without():
    case = measure.Case("", "sizes=128/128 cpu=12,5 mpps=40/0", measure.FAST_LINKS + " --reads 28")
    single = max(rate.mpps for rate in measure.play(
        case, 2, "bytes", ONE_PORT,
        measure.fixed_runs(*(f"inline={each}" for each in measure.fixed_settings(case))))[1::2])
    rate = learned(case, 2, "bytes", time=100_000)
    assert rate.mpps > 1.02 * single and "cannot match" in rate.note


def test_short_floods_teach():
    case = measure.Case("", PCIE.traffic + " on=50 off=1000", PCIE.options)
    assert learned(case, 4, time=250_000).setting == "to76"


def test_the_advice_for_a_share_says_what_it_keeps():
    rate = learned(BOTH, 1, time=100_000)
    assert rate.note.startswith("near mlx5 ") and "cannot match" in rate.note
    theirs = learned(BOTH, 1, devices=measure.mlx5("," + rate.note.split()[2]), time=1000)
    assert theirs.mpps / rate.mpps == pytest.approx(float(rate.note.split()[-4]), abs=0.05)


def test_the_advice_is_for_the_whole_port_after_a_hold():
    """The first queue's packets are too long for the card's rung, so it shows `pointer`."""
    case = measure.Case("", "sizes=1000" + "/64" * 7 + " mpps=0.1" + "/0" * 7, PCIE.options)
    auto, held, other = measure.play(case, 8, "wqe", ONE_PORT, [
        "for=10000", "inline=hold for=100", "inline=pointer/to140 for=100"])
    assert auto.setting == held.setting == "pointer"
    assert auto.note == held.note and held.note.endswith("txq_inline_max=76")
    assert other.note.endswith("cannot match settings for each queue")


def test_the_history_gives_the_size_of_the_packets(monkeypatch, capsys):
    monkeypatch.setenv("TACK_VERBOSE", "1")
    learned(PCIE, 2, time=5000)
    assert re.findall(r"(?m) faster .* (\d+)$", capsys.readouterr().err) == ["64", "64"]


@pytest.mark.full
@pytest.mark.parametrize("words", ["advice --only pcie share",
                                   "model --only share shifting --queues 1 8 --orders bytes"])
def test_the_manuals_tables_hold(words):
    subprocess.run([MEASURE, *words.split()], check=True, timeout=20 * TIMEOUT,
                   env={**os.environ, "TACK_BUILD": str(BUILD)})
