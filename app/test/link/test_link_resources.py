# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""A link under forks and shortages, and what idle rings and kept loans cost."""

import os
import re
import resource

import pytest

from shm.member import USER, Stage, as_user, needs_root
from support.harness import wait_for

LENDING = "lend=1,inline=never"
MIB = 1024  # in KiB


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage


@pytest.mark.parametrize("fork", ["fork", "fork bare"])
def test_a_forked_child_makes_no_difference(stage, fork):
    peer, parent = stage.join(), stage.join()
    parent.send_to(peer)
    parent.do(fork, "stop")
    peer.wait_until("up", 0)
    parent.do("start").send_to(peer)
    parent.do(fork, "close")
    peer.wait_until("up", 0)
    parent.join(stage.path).send_to(peer)
    parent.do(fork).kill()
    peer.wait_until("up", 0)
    stage.join().send_to(peer)


def test_loans_return_though_the_borrowers_child_lives(stage):
    lender, borrower = stage.join(devargs=LENDING), stage.join(devargs=LENDING)
    lender.send_to(borrower)
    assert borrower.ask()["lent"] == 1
    borrower.do("fork").kill()
    lender.wait_until("mbufs", 0)


def test_a_program_becomes_a_daemon_after_its_probe(stage):
    peer = stage.join()
    stage.member().do(f"probe link={stage.path}", "daemon", "start").send_to(peer)


@pytest.mark.parametrize("limit, cause", [(resource.RLIMIT_FSIZE, "ulimit -f"),
                                          (resource.RLIMIT_NOFILE, "ulimit -n")])
def test_a_limit_is_named_and_the_link_comes_up_once_it_is_raised(stage, limit, cause):
    poor = stage.join()
    usual = resource.prlimit(poor.process.pid, limit)
    low = 1 << 20 if limit == resource.RLIMIT_FSIZE else 3
    resource.prlimit(poor.process.pid, limit, (low, usual[1]))
    peer = stage.join()
    wait_for(lambda: poor.ask() and cause in poor.output(), "the cause")
    resource.prlimit(poor.process.pid, limit, usual)
    poor.send_to(peer)


@needs_root
def test_the_limit_on_locked_memory_is_named(stage):
    os.chown(stage.folder, USER, USER)
    poor = stage.join("prlimit", f"--memlock={1 << 20}", *as_user(USER)).do("mlock")
    stage.join()
    wait_for(lambda: "ulimit -l" in poor.output(), "the cause")


@needs_root
def test_a_start_without_a_thread_names_the_cause_and_can_be_repeated(stage):
    poor = stage.member().do(f"probe link={stage.path}", f"become {USER}", "threads 0")
    assert poor.ask("start")["result"] < 0 and "ulimit -u" in poor.output()
    poor.do("threads 1", "start").send_to(stage.join())


def test_pointers_come_back_after_a_shortage(stage):
    poor = stage.member().do(f"probe link={stage.path}", "start")
    sender = stage.join(devargs="inline=never")
    sender.send_to(poor)
    # Room for the rings, but not for the sender's heap.
    usual = resource.prlimit(poor.process.pid, resource.RLIMIT_AS)
    resource.prlimit(poor.process.pid, resource.RLIMIT_AS,
                     (poor.kib("VmSize") - 8 * MIB << 10, usual[1]))
    sender.do("stop")
    wait_for(lambda: len(poor.heaps()) == 1, "the heap to be unmapped")
    sender.do("start").send_to(poor)
    assert "cannot map some memory" in sender.output()
    before = sender.ask()["pointers"]
    resource.prlimit(poor.process.pid, resource.RLIMIT_AS, usual)
    wait_for(lambda: poor.do("keep", "free") and sender.ask("send")["pointers"] > before,
             "pointers")


def resident(member, name):
    return sum(int(re.search(r"Rss:\s*(\d+)", entry)[1]) for entry in member.mappings(name))


@pytest.mark.parametrize("prelude", ["report", pytest.param("mlock", marks=needs_root)])
def test_idle_rings_take_no_memory(stage, prelude):
    ends = [stage.member().do(prelude) for _ in range(2)]
    before = ends[0].kib("RssAnon")
    for end in ends:
        end.join(stage.path, LENDING, queues=40)
    ends[0].send_to(ends[1])
    assert resident(ends[0], "tack-rings") < 16 * MIB
    assert ends[0].kib("RssAnon") - before < 16 * MIB


@pytest.mark.parametrize("leaver", [0, 1])
def test_a_kept_loan_keeps_neither_rings_nor_heap(stage, leaver):
    ends = lender, borrower = [stage.join(devargs=LENDING, queues=16) for _ in range(2)]
    for _ in range(10):
        lender.send_to(borrower)
        ends[leaver].do("stop")
        ends[1 - leaver].wait_until("up", 0)
        ends[leaver].do("start 16")
    for end in ends:
        end.do("stop")
    assert borrower.ask()["received"] == 10 and lender.ask()["mbufs"] == 10
    assert resident(borrower, "tack-rings") < 2 * MIB
    heaps = sum(int(re.search(r"Size:\s*(\d+)", entry)[1]) for entry in borrower.mappings("nohuge"))
    # A loan keeps the 2 MiB around its pool and its buffer, which may lie across two of those.
    assert heaps <= (32 + 10 * 6) * MIB
    borrower.do("free")
    lender.wait_until("mbufs", 0)


def test_a_kept_loan_is_looked_at_seldom(stage):
    """Sleeps are counted against those of a started link's thread, so no clock is needed."""
    def sleeps(member):
        return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", path.read_text())[1])
                   for path in member.proc.glob("task/*/status"))

    lender, borrower = stage.join(devargs=LENDING), stage.join(devargs=LENDING)
    lender.send_to(borrower)
    borrower.do("close")
    clock = stage.member().do("probe ", "start")
    before, ticks = sleeps(borrower), sleeps(clock) + 40
    wait_for(lambda: sleeps(clock) >= ticks, "the other's rounds")
    assert sleeps(borrower) - before < 40
