# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Faults between processes on a shared-memory link, each under load and in each way of sending."""

import random
import re
import resource
import socket
import struct
import time

import pytest

from faults.link_end import BURST, POOL_SIZE, Link
from support.guest import run_in_guest
from support.harness import BUILD, TIMEOUT, wait_for

# Devargs, and the counter that shows that they took effect.
MODES = {
    "inline": ("inline=always", "tx_inline_packets"),
    "pointers": ("inline=never", "tx_pointer_packets"),
    "lending": ("inline=never,lend=1", "rx_lent_packets"),
    "lro": ("lend=1", "rx_good_packets"),
    "lro-pointers": ("inline=never", "tx_pointer_packets"),
    "exchange": ("inline=exchanged,exchange=1", "rx_exchanged_packets"),
    "auto": ("lend=1,exchange=1", "rx_good_packets"),
}
SPREAD = {"rxqs": 4, "txqs": 2, "rss": True}


def in_each_mode(*usual):
    """The modes that are not named run only under --full."""
    modes = [pytest.param(mode, marks=() if mode in usual else pytest.mark.full) for mode in MODES]
    return pytest.mark.parametrize("link", modes, indirect=True)


@pytest.fixture
def link(request, tmp_path):
    """Whatever the test did to it, its accounts must come out right."""
    devargs, proof = MODES[request.param]
    with Link(tmp_path, devargs, lro="lro" in request.param) as link:
        yield link
        link.settle()
        assert any(end[proof] > 0 for end in link.ends)


def alone_on(link, end):
    """The resources of an end that has met nobody yet. It will keep an arena until it stops."""
    most = end.resources()
    if "exchange" in link.devargs:
        most.update(["descriptors", "mappings"])
    return most


def kill_under_load(end):
    end.do("report")
    end.kill()


@in_each_mode("inline", "pointers", "lending", "lro", "exchange")
def test_either_end_is_killed_and_run_again(link):
    link.open()
    link.load()
    usual = link.ends[0].resources() | link.ends[1].resources()
    for victim in (0, 0, 1):
        kill_under_load(link.ends[victim])
        link.rerun(victim)
        link.load()
        link.ends[1 - victim].wait_for_resources(usual)


@in_each_mode("pointers")
def test_both_ends_are_killed_and_run_again(link):
    link.open()
    link.load()
    for end in link.ends:
        end.process.kill()
    for side in (0, 1):
        link.ends[side].kill()
        link.rerun(side)
        del link.sides[side][0]  # nobody was left to count what they lost
    link.load()
    assert link.losses() == 0


@in_each_mode("inline", "pointers", "lending")
def test_a_survivor_counts_a_full_ring_and_lets_go_of_everything(link):
    survivor = link.join(0)
    survivor.do()
    alone = alone_on(link, survivor)
    victim = link.join(1)
    link.load()
    victim.do("ignore 1")
    survivor.wait_until_blocked()
    kill_under_load(victim)
    survivor.wait_until("up", 0)
    link.settle()
    assert survivor["tx_flushed_drops"] == survivor.ledger.accepted - victim.ledger.received > 0
    survivor.wait_for_resources(alone)


@in_each_mode()
def test_the_link_returns_within_a_second(link):
    link.open()
    link.load()
    for victims in ([0], [1], [0, 1]):
        if len(victims) == 2:
            link.settle()  # nobody would be left to count losses
        for side in victims:
            kill_under_load(link.ends[side])
        began = time.monotonic()
        for side in victims:
            link.rerun(side)
        link.load()
        print(f"traffic flows {time.monotonic() - began:.3f} s after the command")
        assert time.monotonic() - began < 1


@in_each_mode("pointers", "lending", "exchange")
def test_a_frozen_peer_loses_nothing_and_drains_no_pool(link):
    awake, frozen = link.open(SPREAD, SPREAD)
    link.load()
    frozen.freeze()
    awake.wait_until_blocked()
    assert awake["up"] and awake["tx_mbufs"] <= POOL_SIZE // 2 + SPREAD["txqs"] * BURST
    frozen.thaw()
    link.load()
    assert link.losses() == 0


@in_each_mode("pointers", "lending", "exchange")
def test_an_end_stops_starts_and_quits_while_its_peer_is_frozen(link):
    awake, frozen = link.open()
    link.load()
    frozen.freeze()
    awake.wait_until_blocked()
    report = awake.do("stop")
    assert report["rx_mbufs"] == 0
    assert report["tx_mbufs"] <= (4 * BURST if "lend=1" in link.devargs else 0)  # borrowed
    assert not awake.do("start")["up"]
    awake.quit()
    link.rerun(0).do()
    frozen.thaw()
    link.load()
    link.settle()
    assert frozen.ledger.received == sum(end.ledger.accepted for end in link.sides[0])


@in_each_mode("pointers", "lro-pointers")
def test_a_dead_senders_packets_outlive_its_memory(link):
    sender, receiver = link.open(SPREAD, SPREAD)
    link.load()
    receiver.do("ignore 15")
    sender.wait_until_blocked()
    shared = receiver.resources()["mappings"]
    kill_under_load(sender)
    # Its own rings go at once, and the sender's memory a little later.
    wait_for(lambda: receiver.resources()["mappings"] <= shared - 2, "that memory to be let go")
    link.settle()
    assert receiver["rx_missed_errors"] == 0


@in_each_mode("inline")
def test_a_restarted_sender_counts_what_its_dead_peer_left(link):
    sender, receiver = link.open()
    link.load()
    receiver.do("ignore 1", "send")
    sender.wait_until_blocked()
    sender.do("send", "stop", "start")
    kill_under_load(receiver)
    sender.wait_until("tx_flushed_drops", sender.ledger.accepted - receiver.ledger.received)


@in_each_mode()
def test_a_peer_freezes_while_it_waits(link):
    frozen = link.join(0)
    frozen.freeze()
    late = link.join(1)
    wait_for(lambda: "the peer does not answer" in late.output(), "the reason")
    frozen.thaw()
    link.load()


@in_each_mode()
def test_a_peer_is_killed_in_the_middle_of_meeting(link):
    survivor = link.spawn()
    survivor.do()
    alone = alone_on(link, survivor)
    survivor.do("send 60 1514")
    for attempt in range(10):
        victim = link.spawn()
        victim.do("send 60 1514")
        victim.process.stdin.write(b"stop\nstart\n" * 20)
        time.sleep(attempt * 0.003)  # only varies the step at which it dies
        victim.kill()
    survivor.do("send")
    survivor.wait_for_resources(alone)
    survivor.wait_until("tx_mbufs", 0)
    survivor.quit()
    link.open()
    link.load()


@in_each_mode()
def test_an_end_runs_out_of_descriptors_while_meeting(link):
    poor = link.join(0)
    poor.do()
    limits = resource.prlimit(poor.process.pid, resource.RLIMIT_NOFILE)
    used = poor.resources()["descriptors"]
    resource.prlimit(poor.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    peer = link.join(1)
    wait_for(lambda: "Too many open files" in poor.output(), "the reason")
    for spare in range(7):
        resource.prlimit(poor.process.pid, resource.RLIMIT_NOFILE, (used + spare, limits[1]))
        peer.do("stop", "start")
    peer.do("stop")
    resource.prlimit(poor.process.pid, resource.RLIMIT_NOFILE, limits)
    peer.do("start")
    link.load()


@pytest.mark.parametrize("files", [".sock", ".sock*"])
@in_each_mode("inline")
def test_the_files_are_removed_before_a_rerun(link, files):
    link.join(0).do()
    link.join(1)
    link.load()
    kill_under_load(link.ends[1])
    wait_for(link.socket_path().exists, "the survivor to listen")
    for path in list(link.socket_path().parent.glob(link.name + files)):
        path.unlink(missing_ok=True)
    link.rerun(1)
    link.load()


@pytest.mark.parametrize("away, back", [("stop", "start"), ("link 0", "link 1")])
@in_each_mode("lending")
def test_one_end_goes_away_and_comes_back(link, away, back):
    link.open(SPREAD, SPREAD)
    link.load()
    usual = [end.resources() for end in link.ends]
    for side in (0, 1, 1, 0):
        link.ends[side].do(away)
        if side == 0:
            link.ends[1].wait_until("up", 0)
        link.ends[side].do(back)
        link.load()
    for end, most in zip(link.ends, usual):
        end.wait_for_resources(most)


@in_each_mode("pointers")
def test_an_end_closes_while_it_waits_for_a_peer(link):
    lonely = link.spawn()
    lonely.do("send 60 1514")
    lonely.wait_until_blocked()
    report = lonely.do("close")
    assert (lonely.ledger.accepted, report["tx_mbufs"], report["rx_mbufs"]) == (0, 0, 0)
    assert list(link.socket_path().parent.glob(f"{link.name}*")) == []
    link.open()  # both seats are free, though that process lives
    link.load()
    lonely.quit()


@in_each_mode("inline")
def test_a_third_process_is_refused_and_disturbs_nothing(link):
    link.open()
    link.load()
    third = link.spawn()
    assert third.process.wait(TIMEOUT) == 1
    assert f"link {link.name} already has two ends" in third.output()
    link.load()
    assert link.losses() == 0


@in_each_mode("inline", "pointers", "lending", "exchange")
def test_an_rx_pool_runs_dry(link):
    jumbo = {"mtu": 9000}
    sender, receiver = link.open(jumbo, jumbo)
    link.load(longest=4000)
    receiver.do("starve 0")
    sender.wait_until_blocked()
    assert receiver["rx_mbuf_allocation_errors"] > 0
    # With less than a burst's worth, and then with just what the longest packet needs.
    for spare in (7, 2) if not link.shape["lro"] else (35, 30):
        receiver.do("feed", f"starve {spare}")
        receiver.wait_for_more("received", 1000)
    receiver.do("feed")
    link.load()
    assert link.losses() == 0


@pytest.mark.parametrize("rss", [False, True])
@in_each_mode("pointers")
def test_the_ends_have_unequal_queues(link, rss):
    link.open({"rxqs": 1, "txqs": 7, "rss": rss, "descriptors": 64},
              {"rxqs": 3, "txqs": 2, "rss": rss, "descriptors": 4096})
    link.load()
    assert link.losses() == 0


@in_each_mode("inline")
def test_the_largest_queues_lose_nothing_and_drain_no_pool(link):
    largest = {"descriptors": 32768}
    sender, receiver = link.open(largest, largest)
    link.load()
    receiver.do("ignore 1")
    sender.wait_until_blocked()
    assert sender["tx_mbufs"] <= POOL_SIZE // 2 + BURST
    receiver.do("ignore")
    link.load()
    assert link.losses() == 0 and ("always" not in link.devargs or not sender["tx_pointer_packets"])


@in_each_mode("inline", "lending", "exchange")
def test_frames_too_long_for_the_smaller_mtu_are_counted(link):
    # A longer MTU would have another arena.
    mtu = 2026 if "exchange" in link.devargs else 9600
    large, small = link.open({"mtu": mtu}, {"mtu": 1500})
    link.load()
    for lengths in ("1521 1524", f"60 {mtu + 22}"):
        large.do(f"send {lengths}")
        large.wait_for_more("oversize", 1000)
    link.load()
    link.settle()
    assert link.losses() == small["rx_errors"] == large.ledger.oversize
    assert small["rx_too_long_drops"] == large.ledger.oversize


@in_each_mode("inline")
def test_a_peer_of_another_version_is_named_and_a_right_one_follows(link):
    end = link.join(0)
    end.do("send 60 1514")
    end.freeze()  # so that it cannot tire of waiting for the greeting
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
        stranger.settimeout(TIMEOUT)
        stranger.connect(str(link.socket_path()))
        # Whatever follows the version may differ, in size too.
        stranger.send(struct.pack("=4sH", b"tack", 777) + bytes(5000))
        end.thaw()
        magic, version = struct.unpack_from("=4sH", stranger.recv(4096))
        assert magic == b"tack" and stranger.recv(4096) == b""
    assert re.search(rf"peer has protocol version 777, .* has version {version}\n", end.output())
    assert not end["up"] and end.ledger.accepted == 0
    link.join(1)
    link.load()


@in_each_mode("pointers")
def test_an_interrupt_descriptor_wakes_for_one_peer_after_another(link):
    sleeper = link.join(0, sleeps=True)
    sleeper.do()
    link.join(1)
    for _ in range(2):
        link.ends[1].do("send 60 1514")
        sleeper.wait_for_more("received", 3000)
        kill_under_load(link.ends[1])
        link.rerun(1)
    link.load()


@in_each_mode("inline")
def test_a_stopped_rx_queue_holds_up_no_other(link):
    sender, receiver = link.open(SPREAD, SPREAD)
    link.load()
    receiver.do("rxq 1 0")
    receiver.wait_for_more("received", 10000)
    assert sender["tx_queue_stopped_drops"] > 0
    receiver.do("rxq 1 1")
    link.settle()
    lost = link.losses()
    link.load()
    assert link.losses() == lost


@in_each_mode("pointers")
def test_an_rx_queue_that_nobody_polls_is_named_and_loses_nothing(link):
    sender, receiver = link.open(SPREAD, SPREAD)
    link.load()
    receiver.do("ignore 4")
    wait_for(lambda: "Rx queue 2 is full" in sender.output(), "the queue to be named")
    sender.wait_for_more("refusals", 1000)
    assert sender.output().count("Rx queue 2 is full") == 1
    receiver.do("ignore")
    link.load()
    assert link.losses() == 0


@in_each_mode("pointers", "lending")
def test_the_senders_pool_is_freed_with_packets_on_their_way(link):
    sender, receiver = link.open()
    link.load()
    receiver.do("ignore 1")
    sender.wait_until_blocked()
    sender.do("renew-pool")
    receiver.do("ignore")
    link.load()
    assert link.losses() == 0


def upset(link, dice):
    """Does one thing to one end, and undoes it."""
    side, queue = dice.randrange(2), dice.randrange(2)
    end, peer = link.ends[side], link.ends[1 - side]
    harm, cure = dice.choice([
        ("stop", "start"), ("link 0", "link 1"), (f"rxq {queue} 0", f"rxq {queue} 1"),
        (f"txq {queue} 0", f"txq {queue} 1"), ("starve 3", "feed"), ("ignore 15", "ignore"),
        ("churn 200", "release"), ("hold 500", "release"), ("renew-pool", "report")])
    end.do(harm)
    time.sleep(dice.choice([0, 0, 0.001, 0.02]))  # only varies what the next step meets
    meanwhile = dice.randrange(12)
    if meanwhile < 3:
        peer.do("stop", "start")
    elif meanwhile == 3:
        peer.do("renew-pool")
    elif meanwhile == 4:
        peer.quit()
        link.rerun(1 - side)
    end.do(cure)
    for end in link.ends:
        end.do(f"send 60 {dice.choice([60, 1514, 1514, 5000])}")


@pytest.mark.parametrize("seed, steps", [
    (1, 15), pytest.param(2, 100, marks=pytest.mark.full)])
@in_each_mode("inline", "pointers", "lending", "exchange")
def test_one_upset_after_another(link, seed, steps):
    dice = random.Random(seed)
    link.open({**SPREAD, "mtu": 9000}, {"rxqs": 2, "txqs": 3, "mtu": 4000})
    link.load()
    for _ in range(steps):
        upset(link, dice)
    link.load()


def test_a_link_survives_a_driver_that_closes_eals_files(testpmd, tmp_path):
    """Zero-copy memif does, whenever it lets go of its regions."""
    memif = f"socket={tmp_path}/m,socket-abstract=no"
    app = testpmd("net_tack0,inline=never", f"net_memif0,role=server,{memif}",
                  f"net_memif1,role=client,zero-copy=yes,{memif}",
                  memory=("--no-huge", "-m", "256", "--single-file-segments"),
                  args=["--portmask=1", "--disable-link-check"])
    wait_for(lambda: app.link_is_up(2), "memif")
    app.run("port stop 2", "port close 2", "port stop 0", "port start 0", "start tx_first")
    wait_for(lambda: app.xstats(0)["rx_good_packets"] > 1000, "traffic")
    # Only a privileged process can open such a file again.
    inline = app.xstats(0)["tx_inline_packets"]
    assert (inline != 0) == ("another driver has closed it" in app.output())


@pytest.mark.full
def test_on_hugepages_and_two_nodes():
    done = run_in_guest({"all": f"TACK_BUILD={BUILD} /usr/bin/python3 -B -m pytest -q "
                                "app/test/faults/in_guest.py"},
                        timeout=900, GUEST_HUGEPAGES=48)["all"]
    assert done.returncode == 0, done.stdout + done.stderr
