# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Faults that need hugepages or two NUMA nodes. test_faults.py runs these in the guest."""

import collections
import os
import re
from pathlib import Path

import pytest

from faults.link_end import LENDING, Link
from support.harness import wait_for


@pytest.fixture(autouse=True)
def free_hugepages():
    yield
    for path in Path("/dev/hugepages").glob("tack-test-*"):
        path.unlink()


@pytest.mark.parametrize("memory", ["-m 48 --legacy-mem", "--single-file-segments"])
def test_a_rerun_does_not_take_over_the_pages_on_loan(tmp_path, memory):
    with Link(tmp_path, LENDING) as link:
        link.open({"memory": memory.split()})
        lender, _ = link.borrow()
        lender.kill()
        link.rerun(0)
        link.load()
        link.settle()


def test_memory_comes_and_goes_while_loans_are_out(tmp_path):
    with Link(tmp_path, LENDING) as link:
        link.open({"memory": ["--in-memory"]})
        lender, borrower = link.borrow()
        usual, size = borrower.resources(), address_space(borrower)
        for _ in range(4):
            lender.do("ballast 16")
            wait_for(lambda: borrower.resources() - usual, "the new memory to be mapped")
            lender.do("ballast 0")
            borrower.wait_for_resources(usual)
        wait_for(lambda: address_space(borrower) < size + (12 << 20), "the addresses to go too")
        lender.do("renew-pool")
        link.load()
        link.settle()


def address_space(end):
    """Without what is only reserved, such as a thread's arena."""
    spans = (re.match(r"(\w+)-(\w+) r", line) for line in end.mappings())
    return sum(int(span[2], 16) - int(span[1], 16) for span in spans if span)


def ring_pages(end):
    """How many pages of rings lie on each node."""
    pages = collections.Counter()
    for line in Path(f"/proc/{end.process.pid}/numa_maps").read_text().splitlines():
        if "tack-rings" in line:
            for node, count in re.findall(r"N(\d)=(\d+)", line):
                pages[int(node)] += int(count)
    return pages


def test_rings_lie_on_their_tx_queues_node(tmp_path):
    with Link(tmp_path, "txq_node=[1,0,1,1],inline=always") as link:
        shape = {"txqs": 4, "rxqs": 2, "rss": True, "memory": ["--in-memory"]}
        ends = link.open(shape, shape)
        link.load()
        link.settle()
        pages = ring_pages(ends[0])
        # Three queues to one, but a ring has only as many pages as its inlined bytes have needed.
        assert 1.5 < pages[1] / pages[0] < 6


@pytest.fixture
def on_node_1():
    """Ethdev itself panics if the main lcore's node has no memory."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {1})
    yield
    os.sched_setaffinity(0, cpus)


def test_a_link_runs_with_no_memory_on_node_0(tmp_path, on_node_1):
    with Link(tmp_path, "") as link:
        end = link.spawn("inline=never", memory=["--legacy-mem", "--socket-mem=0,48"])
        end.do("send 60 1514")
        end.wait_for_more("received", 3000)
        assert end["tx_inline_packets"] == end.ledger.corrupt == 0
        assert ring_pages(end).keys() == {1}
