# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The packet examples: with no arguments, as a newcomer runs them, and beside other processes."""

import os
import re
import subprocess

import pytest

from support.harness import BUILD, TIMEOUT, unique, wait_for


@pytest.fixture(autouse=True)
def private_folders(short_folder, monkeypatch):
    monkeypatch.setenv("TACK_RUNTIME_DIR", str(short_folder))


def eal_options():
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    return [f"--lcores=(0,1)@({cpus})", "--no-pci", "--no-huge", "-m", "128", "--no-shconf"]


class Example:
    def __init__(self, folder, name, *args):
        self.log = folder / unique(name)
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [BUILD / f"examples/tack-{name}", *args], stdout=log, stderr=subprocess.STDOUT,
                env={**os.environ, "RUNTIME_DIRECTORY": str(folder)})

    def output(self):
        return self.log.read_text()

    def wait_for(self, text):
        wait_for(lambda: self.process.poll() is not None or text in self.output(), text)
        assert text in self.output()

    def finish(self, status=0):
        assert self.process.wait(TIMEOUT) == status, self.output()
        return self.output()

    def interrupt(self):
        self.process.terminate()
        return self.finish()


@pytest.fixture
def example(short_folder):
    started = []

    def start(name, *args):
        started.append(Example(short_folder, name, *args))
        return started[-1]

    yield start
    for one in started:
        one.process.kill()
        one.process.wait()


def numbers(pattern, text):
    return [[int(word) for word in match.groups()] for match in re.finditer(pattern, text)]


def test_fwd_feeds_itself_on_both_lcores(example):
    printed = example("fwd").finish()
    lcores = sorted(numbers(r"lcore (\d) forwarded (\d+) packets on queue (\d)", printed))
    assert [(lcore, queue) for lcore, _, queue in lcores] == [(0, 0), (1, 1)]
    received, sent = numbers(r"received (\d+), sent (\d+)", printed)[0]
    assert received == sum(count for _, count, _ in lcores) >= 2_000_000
    assert sent == received + 256


def test_fwd_joins_two_links(example, testpmd):
    links = ["net_tack0,link=left", "net_tack1,link=right"]
    forwarder = example("fwd", *eal_options(), *(f"--vdev={link}" for link in links))
    app = testpmd(*links, args=["--forward-mode=rxonly"])
    wait_for(lambda: app.link_is_up(0) and app.link_is_up(1), "both links")
    app.run("set portlist 0", "start tx_first 4")
    app.run("stop", "set portlist 0,1", "start")
    wait_for(lambda: app.xstats(1)["rx_good_packets"] == 128, "the packets on the other link")
    assert app.xstats(0)["rx_good_packets"] == 0
    assert sum(n for n, in numbers(r"forwarded (\d+)", forwarder.interrupt())) == 128


def test_fwd_says_that_it_needs_a_port(example):
    assert "there is no port" in example("fwd", *eal_options()).finish(1)


def test_chain_outlives_its_middle(example):
    printed = example("chain").finish()
    middles = numbers(r"started the middle as process (\d+)", printed)
    assert len(middles) == 2
    assert numbers(r"packets come through process (\d+)", printed) == middles
    assert printed.count("are missing") <= 1 and "begin again" not in printed
    assert "ok: 100000 more came through the new middle" in printed


def test_chain_runs_by_hand_in_any_order(example):
    sink, first = example("chain", "sink"), example("chain", "middle")
    source = example("chain", "source")
    sink.wait_for(f"through process {first.process.pid}\n")
    assert "missing" not in sink.output()
    first.process.kill()
    first.process.wait()
    second = example("chain", "middle")
    sink.wait_for(f"through process {second.process.pid}\n")
    for one in source, second, sink:
        one.interrupt()
    assert "usage" in example("chain", "midle").finish(2)


QUEUE = (r"queue (\d) on node (\d+) got (\d+) from its own node and (\d+) from another, "
         r"and sent (\d+) on rail (\d)")


def test_numa_crosses_nothing_until_a_rail_fails(example):
    printed = example("numa").finish()
    queues = numbers(QUEUE, printed)
    assert [(queue, node, rail) for queue, node, *_, rail in queues] == [
        (0, 0, 0), (1, 1, 1), (0, 0, 0), (1, 1, 0)]
    assert all(local + remote == sent for _, _, local, remote, sent, _ in queues)
    assert [(local > 0, remote > 0) for _, _, local, remote, *_ in queues] == [
        (True, False), (True, False), (True, False), (False, True)]
    strays = queues[3][3]
    assert numbers(r"pool is on node (\d); (\d+) came in and (\d+) went out", printed) == [
        [0, 0, 0], [1, 0, 0], [0, 0, 0], [1, strays, strays]]
    assert sum(sent for *_, sent, _ in queues) == 3 * 64000


def test_numa_serves_a_port_that_it_is_given(example, testpmd):
    server = example("numa", *eal_options(), "--vdev=net_tack0,link=wire")
    app = testpmd("net_tack0,link=wire", args=["--forward-mode=rxonly"])
    wait_for(lambda: app.link_is_up(0), "the link")
    app.run("start tx_first")
    wait_for(lambda: app.xstats(0)["rx_good_packets"] == 32, "the answers")
    assert sum(sent for *_, sent, _ in numbers(QUEUE, server.interrupt())) == 32


def test_adapt_reports_what_the_driver_chose(example):
    """Which settings win depends on the machine and its load; the reports must agree anyway."""
    table, history = example("adapt").finish().split("The latest decisions")
    phases = re.findall(r"(?m)^(\S.*?) +[\d.]+ +[\d.]+% +(\w+) +(\w+)$", table)
    assert [name for name, *_ in phases][::4] == ["64 B", "a trickle"]
    assert {setting for _, setting, _ in phases} <= {"pointer", "inline", "streamed"}
    decisions = re.findall(r"(?m)^ +\S+ \S+ +\d+ +(\w+) +(\w+) +(\w+) ", history)
    assert decisions[-1][1:] == phases[-1][1:]
    assert all(old[1] == new[0] for old, new in zip(decisions, decisions[1:]))


@pytest.mark.full
def test_adapt_shows_a_change_of_setting(example):
    wait_for(lambda: re.search(r"% +pointer +(faster|cheaper)", example("adapt").finish()),
             "pointers to win a phase", timeout=5 * TIMEOUT)
