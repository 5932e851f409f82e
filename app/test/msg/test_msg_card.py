# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The messaging library over verbs, on cxsim."""

import concurrent.futures
import re

import pytest

from cxsim.machine import RDMA, run_counted
from support.harness import BUILD, TOP

SUITE = BUILD / "app/test/msg/msg-suite"
CHECK = TOP / "devtools/check-connectx.sh"
ASSUMPTIONS = re.findall(r"(?m)^([a-z-]+) msg:", CHECK.read_text())
# Even ranks use one card and odd ranks the other.
ONE_EACH = "transport=verbs,group=mlx5_0,group=mlx5_1"
MIXED = "group=mlx5_0,group=mlx5_1"
BOTH = "transport=verbs,merge=sys"
ROCE = ["--rdma", "--devx"]
MILESTONES = {"tag_races", "queue_relay", "remote_tunneled", "collective_mismatches",
              "parity_any_two", "guard_wrong_key_or_range", "death_in_a_transfer",
              "process_child_is_refused", "process_close_at_any_time"}
# For each option: the model's counters that it moves, and the case in which a rank sleeps.
OFFLOADS = {
    "card_tags": ({"tags_matched", "rendezvous"}, "asleep_receive"),
    "card_atomics": ({"masked_atomics"}, "asleep_atomics"),
    "card_waits": ({"waits"}, "asleep_broadcast"),
}
# For each run of the whole suite: the machine, the ranks, the options and the offloads.
RUNS = {
    "plain": (RDMA, 3, ONE_EACH, []),
    "all": (RDMA, 3, ONE_EACH, [*OFFLOADS]),
}
LONG_RUNS = {
    "all_with_two_nics_and_a_thread": (RDMA, 3, f"{BOTH},engine=thread", [*OFFLOADS]),
    **{name: (RDMA, 3, ONE_EACH, [name]) for name in OFFLOADS},
    "two_roce_nics_and_a_thread": (ROCE, 3, f"{BOTH},engine=thread", []),
    **{f"all_on_{ranks}_{engine}": (RDMA, ranks, f"{ONE_EACH},engine={engine}", [*OFFLOADS])
       for ranks in (1, 2, 8) for engine in ("inline", "thread")},
}


def run_suite(machine, ranks, options, offloads=(), cases=(), **environment):
    # The variable reaches the contexts that cases open. Each would load hwloc's plugins again.
    return run_counted([*machine, "--ack-timeout=8"], [SUITE, ranks, options, *cases], timeout=900,
                       TACK_MSG_OPTIONS=",".join(f"{name}=1" for name in offloads),
                       HWLOC_PLUGINS_PATH="/none", SUITE_COPY_ON_FORK="1", **environment)


def run_alone():
    return run_counted([*RDMA, "--ack-timeout=8"], [BUILD / "app/test/test-msg-alone"],
                       TACK_MSG_OPTIONS=BOTH, HWLOC_PLUGINS_PATH="/none")


def used(result):
    """The offloads that the model has seen at work."""
    return {name for name, (proofs, _) in OFFLOADS.items() if all(result[1][p] for p in proofs)}


def passed(result):
    done, counters = result
    assert done.returncode == 0, done.stdout + done.stderr
    assert counters["violations"] == 0, done.stderr
    return set(re.findall(r"(?m)^ok (\w+)$", done.stdout))


@pytest.fixture(scope="module")
def suites():
    """The runs go side by side, since they mostly wait to hear of deaths."""
    with concurrent.futures.ThreadPoolExecutor(len(RUNS) + 1) as pool:
        yield {"alone": pool.submit(run_alone),
               **{name: pool.submit(run_suite, *run) for name, run in RUNS.items()}}


@pytest.mark.parametrize("name", RUNS)
def test_suite(suites, name):
    result = suites[name].result()
    assert passed(result) >= MILESTONES and used(result) == set(RUNS[name][-1])


def test_contexts_that_are_alone(suites):
    done, counters = suites["alone"].result()
    assert done.returncode == 0 and counters["violations"] == 0, done.stdout + done.stderr


@pytest.mark.full
@pytest.mark.parametrize("name", LONG_RUNS)
def test_suite_in_other_shapes(name):
    assert "roomy_races" in passed(run_suite(*LONG_RUNS[name]))


def test_a_job_on_two_hosts():
    cases = ["mixed_", "tag_any_source", "remote_atomics", "collective_allgather",
             "death_in_a_transfer", "death_by_closing"]
    result = run_suite(RDMA, 4, MIXED, cases=cases, SUITE_RANKS_PER_HOST="2")
    assert len(passed(result)) == len(cases) + 2


@pytest.mark.full
@pytest.mark.parametrize("ranks, engine", [(3, "inline"), (4, "thread"), (8, "inline")])
def test_suite_on_several_hosts(ranks, engine):
    result = run_suite(RDMA, ranks, f"{MIXED},engine={engine}", SUITE_RANKS_PER_HOST="2")
    assert passed(result) >= MILESTONES


def test_chains_with_several_steps_and_followers():
    cases = ["chain_", "collective_mismatches", "death_with_a_survivor"]
    assert len(passed(run_suite(RDMA, 6, ONE_EACH, ["card_waits"], cases))) == 5


def test_the_card_sees_both_kinds_of_send_and_few_completions():
    result = run_suite(RDMA, 2, ONE_EACH, cases=["inline_fixed"])
    counters = result[1]
    assert passed(result) and min(counters["send_inline"], counters["send_pointer"]) >= 64
    assert counters["tx_cqes"] < counters["rdma_sends"] - 32


def test_the_cache_gives_way_at_the_limit_on_locked_memory():
    result = run_suite([*RDMA, "--memlock=8388608"], 2, ONE_EACH, cases=["memlock_"])
    if result[0].stdout.startswith("skip"):
        pytest.skip("needs userfaultfd, and Linux 5.18")
    assert passed(result) == {"memlock_cache_gives_way"}


def test_nothing_is_cached_where_a_child_would_lack_it():
    done, _ = run_counted(RDMA, [SUITE, 2, ONE_EACH, "unsafe_fork"], HWLOC_PLUGINS_PATH="/none")
    assert done.stdout == "ok unsafe_fork_caches_nothing\n", done.stderr


def test_several_nics():
    assert passed(run_suite(RDMA, 3, BOTH, cases=["nics_share"])) == {"nics_share_a_message"}
    assert passed(run_suite(RDMA, 2, f"{BOTH},policy=local", cases=["nics_differ"]))


@pytest.mark.parametrize("name", OFFLOADS)
def test_work_goes_on_while_a_rank_sleeps_and_only_with_its_option(name):
    case = OFFLOADS[name][1]
    assert passed(run_suite(RDMA, 4, ONE_EACH, [name], [case])) == {case}
    done, _ = run_suite(RDMA, 4, ONE_EACH, OFFLOADS.keys() - {name}, [case])
    assert done.returncode == 1 and "ended_while_others_slept" in done.stderr


@pytest.mark.parametrize("machine, left", [
    (ROCE, OFFLOADS.keys() - {"card_tags"}), (RDMA[:-1], {"card_tags"})], ids=["roce", "no_devx"])
def test_what_a_card_lacks_runs_in_the_engine(machine, left):
    cases = ["roomy_lengths", "remote_tunneled", "collective_allgather"]
    result = run_suite(machine, 2, ONE_EACH, OFFLOADS, cases)
    assert passed(result) == set(cases) and used(result) == left


def test_an_offload_needs_every_rank():
    assert passed(run_suite(RDMA, 3, ONE_EACH, cases=["agreement"])) == {"agreement"}


def test_a_close_does_not_lose_the_cards_fin():
    result = run_suite([*RDMA, "--fin-delay-us=5000000"], 2, ONE_EACH, ["card_tags"],
                       ["roomy_close_after_a_fetch"])
    assert passed(result) and used(result) == {"card_tags"}


@pytest.mark.parametrize("options, offloads, regions", [(ONE_EACH, [], 2), (BOTH, OFFLOADS, 4)],
                         ids=["plain", "all"])
def test_a_window_on_a_dmabuf(options, offloads, regions):
    result = run_suite(RDMA, 3, options, offloads, ["dmabuf_every", "dmabuf_bad"])
    assert len(passed(result)) == 2 and result[1]["dmabuf_regions"] == regions


@pytest.mark.parametrize("case", ["dmabuf_larger_than_the_host", "dmabuf_destroyed_after_a_death"])
def test_a_dmabuf_stays_the_devices_memory(case):
    assert passed(run_suite(RDMA, 3, ONE_EACH, cases=[case])) == {case}


@pytest.mark.full
@pytest.mark.parametrize("near, direct", [("pci:c8:00.0", 1), ("node:0", 0)])
def test_a_dmabuf_is_reached_by_the_nearest_path(new_rdma_core, near, direct):
    result = run_suite([*RDMA, "--data-direct", "--functions=4"], 2, ONE_EACH, [], ["dmabuf_every"],
                       DMABUF_NEAR=near, LD_LIBRARY_PATH=str(new_rdma_core))
    assert passed(result) and result[1]["direct_regions"] == direct
    assert f"data-direct {direct}" in result[0].stdout


# The check for a card's owner.


def check(machine, folder, *names):
    done, _ = run_counted([*machine, "--ack-timeout=8"], [CHECK, "mlx5_0", "mlx5_1", *names],
                          timeout=900, TACK_BUILD=str(BUILD), TMPDIR=str(folder))
    verdicts = dict(re.findall(r"(?m)^([a-z-]+) +(confirmed|FAILED|not exercised)", done.stdout))
    assert (done.returncode == 0) == (set(verdicts.values()) == {"confirmed"}), done.stderr
    return verdicts


@pytest.mark.full
def test_the_check_takes_all_of_its_rows_on_infiniband(tmp_path):
    assert check(RDMA, tmp_path) == dict.fromkeys(ASSUMPTIONS, "confirmed")


def test_the_check_tells_what_the_ports_lack(tmp_path):
    assert check(ROCE, tmp_path, "tag-offers", "dma-windows") == {
        "tag-offers": "not exercised", "dma-windows": "confirmed"}


def test_the_manual_lists_what_the_check_checks():
    section = (TOP / "doc/offloads.md").read_text().split("## What only a card")[1]
    assert re.findall(r"(?m)^\| `([a-z-]+)` \|", section) == ASSUMPTIONS and len(ASSUMPTIONS) > 5
