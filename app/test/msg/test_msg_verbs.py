# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""A short run of the messaging suite over verbs, in one boot. test_msg.py has the long ones."""

import platform
import re
import shutil

import pytest

from support.guest import run_in_guest
from support.harness import BUILD

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("apt-get"),
                                reason="the guest needs Debian's kernel, on x86-64")

# Each job would load hwloc's plugins again, which is slow under emulation.
SUITE = f"HWLOC_PLUGINS_PATH=/none {BUILD}/app/test/msg/msg-suite"
# For each: a command that comes first, the ranks, the options and the cases.
RUNS = {
    "two_hosts": ("", 3, "group=rxe0,group=rxe1", """
        tag_lengths tag_any_source queue_relay remote_put_and_get remote_atomics remote_tunneled
        remote_pointer remote_view remote_view_locked remote_no_faults collective_barrier
        collective_allgather parity_xor guard_wrong_writes process_child_is_refused
        process_close_waits process_child_outlives_its_rank death_by_closing"""),
    "an_absent_rank": ("", 2, "", """
        process_absent_target process_close_abandons shortage_hides_no_death
        cache_is_never_stale"""),
    "two_nics_and_a_thread": ("", 2, "merge=sys,engine=thread", """
        nics_share_a_message remote_fence_reads_back remote_view_locked
        process_child_is_refused guard_wrong_key_or_range"""),
    "a_hidden_nic": ("mv /dev/infiniband/uverbs1 /dev/hidden &&", 2, "", "remote_atomics"),
    "an_unplugged_nic": ("""mv /dev/hidden /dev/infiniband/uverbs1 &&
        ip link add loose type veth && rdma link add rxe2 type rxe netdev loose &&""",
                         3, "", "remote_atomics"),
}


@pytest.fixture(scope="module")
def guest():
    return run_in_guest({
        name: f"{first} {SUITE} {ranks} transport=verbs,{options} {' '.join(cases.split())}"
        for name, (first, ranks, options, cases) in RUNS.items()}, timeout=900)


@pytest.mark.parametrize("name", RUNS)
def test_short_run_on_soft_roce(guest, name):
    done = guest[name]
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"(?m)^ok (\w+)$", done.stdout)) >= set(RUNS[name][-1].split())
