# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Buffer exchange down a chain of processes, whose members are killed and frozen."""

import random
import signal
import subprocess
import time

import pytest

from faults.link_end import Link
from support.harness import BUILD, unique, wait_for

MEMBERS = 5
BUFFER_SIZE = 2176
EVENTS_A_CENSUS = 50


class Chain:
    """A source, forwarders and a sink; and in their arena a bystander, which sends to itself."""

    def __init__(self, link, arena):
        self.link = link
        hops = [f"link={link.name}-{n},{arena}" for n in range(MEMBERS - 1)]
        self.devargs = [hops[max(n - 1, 0):n + 1] for n in range(MEMBERS)] + [[arena]]
        self.members = [None] * len(self.devargs)

    def start(self, place):
        end = self.members[place] = self.link.spawn(*self.devargs[place])
        if len(self.devargs[place]) == 2:
            end.do("forward")
        elif place != MEMBERS - 1:
            end.do("send 60 1514")

    def start_all(self):
        for place in range(len(self.members)):
            self.start(place)
        self.flow()

    def flow(self):
        self.members[MEMBERS - 1].wait_for_more("received", 1500)

    def end(self, place):
        member = self.members[place]
        assert member.process.poll() is None, member.output()
        member.clear_up()
        assert (member.ledger.corrupt, member.ledger.disordered) == (0, 0)
        self.link.everybody.remove(member)

    def upset(self, dice):
        """Freezes one member. It or another may be killed, and is run again."""
        frozen, victim = dice.randrange(MEMBERS), dice.randrange(MEMBERS)
        time.sleep(dice.random() / 500)  # only varies the instruction
        self.members[frozen].process.send_signal(signal.SIGSTOP)
        self.end(victim)
        self.start(victim)
        self.members[-1].wait_for_more("received", 100)
        self.members[frozen].thaw()
        self.flow()


@pytest.mark.parametrize("events", [10, pytest.param(1000, marks=pytest.mark.full)])
def test_a_chain_loses_no_buffer_through_kills_and_freezes(tmp_path, events):
    """Each event is one of each."""
    name, dice = unique("test"), random.Random(events)
    with subprocess.Popen([BUILD / "app/test/link/arena-census", name, str(BUFFER_SIZE)], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as census, \
            Link(tmp_path, "") as link:
        chain = Chain(link, f"exchange={name},inline=exchanged")
        for done in range(0, events, EVENTS_A_CENSUS):
            chain.start_all()
            for _ in range(min(EVENTS_A_CENSUS, events - done)):
                chain.upset(dice)
            for member in chain.members[1:MEMBERS - 1]:
                assert member["tx_pointer_packets"] > 0 == member["rx_bad_report_drops"]
            for place in range(len(chain.members)):
                chain.end(place)
            print(file=census.stdin, flush=True)
            taken, lost, doubled, moved = map(int, census.stdout.readline().split())
            assert (taken, lost, doubled) == (0, 0, 0) and moved > 0


def test_a_zero_copy_port_makes_its_process_copy(testpmd, tmp_path):
    app = testpmd("net_tack0,exchange=1,inline=exchanged",
                  f"net_memif0,role=client,zero-copy=yes,socket={tmp_path}/m,socket-abstract=no",
                  memory=("--no-huge", "-m", "256", "--single-file-segments"),
                  args=["--portmask=1", "--disable-link-check"])
    reason = "receives copies: port 1, of net_memif, may send only from EAL's memory"
    wait_for(lambda: app.telemetry("/tack/port,0")["rail0"]["exchange"] == reason, "the reason")
    assert reason in app.output()
    app.run("port close 1", "start tx_first")
    wait_for(lambda: app.xstats(0)["rx_exchanged_packets"] > 1000, "exchanged packets")
    app.quit()
