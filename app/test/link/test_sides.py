# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Ends with a side: replicas, rolling updates, and folders as containers get them."""

import os
import random
import re
import signal
import time

import pytest

from link.ends import Programs
from shm.member import GROUP, USER, Stage, as_user, mounting, needs_root, unshared
from support.harness import wait_for


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage


def contained():
    """As root, a pod: no process or network in common with another. Its init dies with unshare."""
    if os.getuid() != 0:
        return []
    return unshared("--pid", "--net", "--ipc", "--uts", "--mount-proc", "--kill-child")


def pod(stage, side, *wrapper):
    return stage.join(*contained(), *wrapper, devargs=f"side={side}")


def says(end, text):
    wait_for(lambda: text in end.output(), lambda: f"{text!r} in {end.output()}")


def test_two_replicas_wait_for_the_other_side(stage):
    first, second = pod(stage, "a"), pod(stage, "a")
    says(second, "standing by, since side a is taken")
    pod(stage, "b").send_to(first)
    assert second.ask()["up"] == 0


@pytest.mark.parametrize("side, other", ["ab", "ba"])
def test_a_rolling_update_takes_over(stage, side, other):
    peer, old = pod(stage, other), pod(stage, side)
    for leave in (lambda end: end.do("close"), lambda end: end.kill()):
        old.send_to(peer)
        new = pod(stage, side)
        says(new, "standing by")
        # A restart of the port is no exit.
        old.do("stop", "start").send_to(peer)
        assert new.ask()["up"] == 0
        leave(old)
        peer.send_to(new)
        old = new
    for end in old, peer:
        end.do("close")
    assert not list(stage.folder.iterdir())


@pytest.mark.full
@needs_root
@pytest.mark.parametrize("side, other", ["ab", "ba"])
@pytest.mark.parametrize("mode", ["rw", "ro"])
def test_a_takeover_takes_under_a_second(stage, side, other, mode):
    """From the old end's exit or death until a packet of the new one has arrived."""
    peer = pod(stage, other)
    old = pod(stage, side, *mounting(stage.folder, stage.folder, mode))
    for leave in 2 * [lambda end: end.process.stdin.close(), lambda end: end.kill()]:
        old.send_to(peer)
        new = pod(stage, side, *mounting(stage.folder, stage.folder, mode))
        began = time.monotonic()
        leave(old)
        new.send_to(peer)
        print(f"takeover: {time.monotonic() - began:.3f} s")
        assert time.monotonic() - began < 1
        old = new


def test_those_who_stand_by_do_not_join_each_other(stage):
    a, b, *waiting = (pod(stage, side) for side in "ababa")
    for end in waiting:
        says(end, "standing by")
    a.send_to(b)
    assert [end.ask()["up"] for end in waiting] == [0, 0, 0]
    for end in a, b, waiting[0]:
        end.kill()
    waiting[1].send_to(waiting[2])


class Replicas:
    """Ends on libtack_link, which start quickly. Each one's last line tells whom it has joined."""

    def __init__(self, programs):
        self.programs, self.ends, self.count = programs, {}, 0

    def start(self, side):
        self.count += 1
        label = f"{side}{self.count}"
        self.ends[label] = self.programs.echo(f"side={side},label={label}")
        self.ends[label].expect("the link is")
        return label

    def end(self, label, number):
        process = self.ends.pop(label).process
        process.send_signal(number)
        process.wait()

    def states(self):
        return {label: end.output().splitlines()[-1] for label, end in self.ends.items()}

    def pair(self):
        """Waits until just two are up, with each other, and all the rest stand by."""
        def settled():
            states = self.states()
            peers = {label: found[1] for label, state in states.items()
                     if (found := re.search(r"is up: (\w+)", state))}
            return (len(peers) == 2 and set(peers) == set(peers.values()) and
                    sum("standing by" in state for state in states.values()) == len(states) - 2 and
                    sorted(peers))

        return wait_for(settled, self.states)


@pytest.mark.parametrize("steps", [25, pytest.param(500, marks=pytest.mark.full)])
def test_one_pair_is_up_however_replicas_come_and_go(short_folder, steps):
    draw = random.Random(steps)
    with Programs(short_folder) as programs:
        replicas = Replicas(programs)
        for side in "ababab":
            replicas.start(side)
        for _ in range(steps):
            pair = replicas.pair()
            leavers = draw.choice([pair, pair[:1], pair[1:], [draw.choice(list(replicas.ends))]])
            for label in leavers:
                replicas.end(label, draw.choice([signal.SIGTERM, signal.SIGKILL]))
            if draw.random() < 0.5:
                replicas.pair()
            for label in leavers:
                replicas.start(label[0])


def test_one_that_is_suspended_as_it_stands_by_is_passed_over(short_folder):
    with Programs(short_folder) as programs:
        replicas = Replicas(programs)
        a, b, suspended, healthy = map(replicas.start, "abbb")
        assert replicas.pair() == [a, b]
        replicas.ends[suspended].process.send_signal(signal.SIGSTOP)
        replicas.end(b, signal.SIGTERM)
        assert replicas.pair() == [a, healthy]
        replicas.ends[suspended].process.send_signal(signal.SIGCONT)
        replicas.end(a, signal.SIGTERM)
        assert [replicas.start("a"), healthy] == replicas.pair()


def test_an_end_with_no_side_is_told_why_it_does_not_join(stage):
    ends = stage.join(devargs="side=a"), stage.join()
    says(ends[0], "the peer has no side, but this end has side=a")
    says(ends[1], "the peer has side=a, but this end has no side")
    assert [end.ask()["up"] for end in ends] == [0, 0]


def test_the_folder_may_come_late_and_have_a_long_path(stage):
    stage.path = stage.folder / ("x" * 200) / ("y" * 200) / "net1"
    a, b = pod(stage, "a"), pod(stage, "b")
    says(a, "waiting for the folder")
    stage.path.parent.mkdir(parents=True)
    a.send_to(b)


@needs_root
@pytest.mark.parametrize("side, other", ["ab", "ba"])
def test_an_end_on_a_read_only_mount_waits_for_the_others_socket(stage, side, other):
    old, new = (pod(stage, side, *mounting(stage.folder, stage.folder, "ro")) for _ in range(2))
    new.do("stop")
    writer = pod(stage, other)
    old.send_to(writer)
    new.do("start")
    old.kill()
    new.send_to(writer)
    writer.kill()
    new.wait_until("up", 0)
    pod(stage, other).send_to(new)


@needs_root
def test_a_side_admits_only_those_whom_the_folder_does(stage):
    os.chown(stage.folder, 0, GROUP)
    stage.folder.chmod(0o775)
    a = pod(stage, "a")
    assert "must be able to write" in stage.member(*as_user(USER)).refusal(f"{stage.path},side=b")
    pod(stage, "b", *as_user(USER, GROUP)).send_to(a)


@needs_root
def test_ends_that_drop_root_take_over_and_meet_a_restarted_peer(stage):
    def dropped(side):
        return stage.member(*contained()).do(f"probe link={stage.path},side={side}",
                                             f"become {USER}", "start")

    def end(member):
        """A change of user has cancelled the signal that would end it with unshare."""
        member.process.stdin.close()
        member.process.wait()

    old, peer = dropped("a"), dropped("b")
    old.send_to(peer)
    new = dropped("a")
    end(old)
    new.send_to(peer)
    end(peer)
    new.wait_until("up", 0)
    dropped("b").send_to(new)
    # It could not move to its side's seat, but has that side all the same.
    says(pod(stage, "a"), "standing by")


def test_reports_name_the_peer_by_its_label(stage, testpmd):
    app = testpmd(f"net_tack0,link={stage.path},side=a,label=switch")
    peer = stage.join(*contained(), devargs='side=b,label=pod "web" 7')
    wait_for(lambda: app.link_is_up(0), "the link")
    port = app.telemetry("/tack/port,0")
    assert (port["side"], port["label"]) == ("a", "switch")
    assert port["rail0"]["peer_label"] == 'pod "web" 7'
    assert port["rail0"]["detail"].startswith('pod "web" 7, process ')
    peer.kill()
    wait_for(lambda: 'the peer pod "web" 7 has' in app.telemetry("/tack/port,0")["rail0"]["detail"],
             "the peer's death")
