# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Packets received in place stay sound, and go home, whatever happens to either end."""

import pytest

from faults.link_end import HELD, LENDING, LONG, Link, unexplained
from support.harness import wait_for


@pytest.fixture
def link(tmp_path):
    with Link(tmp_path, LENDING) as link:
        yield link
        link.settle()


@pytest.mark.parametrize("leave", ["kill", "quit"])
def test_held_packets_outlive_their_sender(link, leave):
    link.open()
    lender, borrower = link.borrow()
    usual = borrower.resources()
    getattr(lender, leave)()
    link.rerun(0)
    link.load()
    borrower.do("release")
    assert borrower.ledger.corrupt == 0
    borrower.wait_for_resources(usual)


def test_loans_return_to_a_sender_that_has_closed(link):
    link.open()
    lender, borrower = link.borrow()
    lender.do("stop", "close")
    borrower.wait_until("up", 0)
    lender.wait_until("tx_mbufs", HELD)
    borrower.do("release")
    lender.wait_until("tx_mbufs", 0)
    for end in link.ends:
        wait_for(lambda: not any("tack-rings" in line for line in end.mappings()), "no rings")


def test_a_borrower_that_closes_keeps_only_what_it_holds(link):
    link.open()
    lender, borrower = link.borrow()
    borrower.do("stop", "close")
    lender.do("send")
    lender.wait_until("tx_mbufs", HELD)


def test_restarts_of_a_borrower_cost_the_sender_only_what_is_held(link):
    link.open()
    lender, borrower = link.borrow()
    for _ in range(10):
        borrower.do("stop", "start")
        borrower.wait_for_more("received", 1000)
    lender.do("send")
    lender.wait_until("tx_mbufs", HELD)


def test_loans_return_when_their_borrower_dies(link):
    link.open()
    lender, borrower = link.borrow()
    borrower.kill()
    lender.do("send")
    lender.wait_until("tx_mbufs", 0)


def test_other_lcores_free_in_any_order(link):
    shape = {"rxqs": 2, "txqs": 2, "rss": True}
    for end in link.open(shape, shape):
        end.do(f"churn {HELD}", LONG)
    for end in link.ends:
        wait_for(lambda: end["rx_lent_packets"] > 20000, "loans")
    assert link.losses() == 0


def test_a_borrower_that_keeps_everything_gets_copies(link):
    lender, borrower = link.open()
    borrower.do("hold 3500")
    lender.do(LONG)
    borrower.wait_for_more("received", 6000)
    assert borrower["held"] == 3500 and borrower["rx_lent_packets"] == 512  # Tx descriptors
    lender.do("send")
    lender.wait_until("tx_mbufs", 512)


@pytest.mark.parametrize("first", ["report", "stop"])
def test_a_pool_is_freed_while_its_packets_are_held(link, first):
    link.open()
    lender, borrower = link.borrow()
    heap = lender["heap"]
    lender.do(first, "renew-pool", "stop", "start")
    borrower.wait_for_more("received", 10000)
    borrower.do("release")
    assert borrower.ledger.corrupt == 0
    wait_for(lambda: lender["heap"] < heap + (1 << 20), "the old pool's memory")


def test_lent_packets_go_back_over_their_own_link(link):
    source, mirror = link.open()
    mirror.do("forward")
    source.do(LONG)
    source.wait_for_more("received", 10000)
    assert mirror["rx_lent_packets"] > 0 and link.losses() == 0


def test_lent_packets_are_forwarded_after_their_sender_dies(link):
    onward = f"link={link.name}-onward,{LENDING}"
    source, sink = link.spawn(), link.spawn(onward)
    forwarder = link.spawn(link.devargs, onward)
    forwarder.do("forward")
    source.do(LONG)
    sink.wait_for_more("received", 5000)
    sink.do("ignore 1")
    forwarder.wait_until_blocked()
    source.wait_until_blocked()
    assert forwarder["rx_lent_packets"] > 0 and forwarder["rx_mbufs"] > 0
    source.kill()
    sink.do("ignore")
    wait_for(lambda: unexplained([source], [forwarder]) == 0, "the first link to drain")
    wait_for(lambda: sink.ledger.received == forwarder.ledger.received, "the second")
    forwarder.wait_until("rx_mbufs", 0)
