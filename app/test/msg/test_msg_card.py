# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The messaging library over verbs, on cxsim."""

import concurrent.futures
import re

import pytest

from cxsim.machine import RDMA, run_counted
from support.harness import BUILD

SUITE = BUILD / "app/test/msg/msg-suite"
# Even ranks use one card and odd ranks the other.
ONE_EACH = "transport=verbs,group=mlx5_0,group=mlx5_1"
BOTH = "transport=verbs,merge=sys"
ROCE = ["--rdma", "--devx"]
MILESTONES = {"tag_races", "queue_relay", "remote_tunneled", "collective_mismatches",
              "parity_any_two", "guard_wrong_key_or_range", "death_in_a_transfer",
              "process_child_is_refused", "process_close_at_any_time"}
# For each run of the whole suite: the machine, the ranks and the options.
RUNS = {
    "inline": (RDMA, 3, ONE_EACH),
    "two_roce_nics_and_a_thread": (ROCE, 3, f"{BOTH},engine=thread"),
}


def run_suite(machine, ranks, options, *cases):
    # Every one of its many jobs would load hwloc's plugins again.
    return run_counted([*machine, "--ack-timeout=8"], [SUITE, ranks, options, *cases], timeout=900,
                       HWLOC_PLUGINS_PATH="/none")


def passed(result):
    done, counters = result
    assert done.returncode == 0, done.stdout + done.stderr
    assert counters["violations"] == 0, done.stderr
    return set(re.findall(r"(?m)^ok (\w+)$", done.stdout))


@pytest.fixture(scope="module")
def suites():
    """The runs go side by side, since they mostly wait to hear of deaths."""
    with concurrent.futures.ThreadPoolExecutor(len(RUNS)) as pool:
        yield {name: pool.submit(run_suite, *run) for name, run in RUNS.items()}


@pytest.mark.parametrize("name", RUNS)
def test_suite(suites, name):
    assert passed(suites[name].result()) >= MILESTONES


def test_several_nics():
    assert passed(run_suite(RDMA, 3, BOTH, "nics_share")) == {"nics_share_a_message"}
    assert passed(run_suite(RDMA, 2, f"{BOTH},policy=local", "nics_differ"))
