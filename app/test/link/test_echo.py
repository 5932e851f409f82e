# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""libtack_link against DPDK ports, by way of its example."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from link.ends import Player, Programs, finish
from support.captures import ADDRESSES, capture_file, frames_in
from support.harness import wait_for

QUEUES = 4


@pytest.fixture
def programs(short_folder):
    with Programs(short_folder) as programs:
        yield programs


def test_a_capture_comes_back_unchanged_to_one_peer_after_another(programs, testpmd):
    frames, echo = frames_in(capture_file("web.pcap")), programs.echo("side=b,label=mirror")
    for devargs in "label=one", "label=two,inline=stream,cqe_comp=0":
        player = Player(testpmd, programs, frames, f"side=a,{devargs}")
        assert player.play().recorded(len(frames)) == frames
        assert player.app.telemetry("/tack/port,0")["rail0"]["peer_label"] == "mirror"
        player.app.kill()
        echo.expect(f"the link is up: {devargs[6:9]}, process")
        echo.expect("the link is down")
    assert f"received {2 * len(frames)} frames, and sent {2 * len(frames)} back" in finish(echo)


def test_the_peers_port_applies_rss_and_rules(programs, testpmd):
    """Packets reach the same queues from the library as from a port, which steers for its peer."""
    source = programs.folder / "flows.pcap"
    wrpcap(str(source), [Ether(**ADDRESSES) / IP(src=f"198.18.0.{n}", dst="198.18.1.1") /
                         UDP(sport=1000 + n, dport=7 if n % 10 == 0 else 9) for n in range(200)])
    app = testpmd(f"net_tack0,link={programs.link}",
                  "net_pcap0" + f",rx_pcap={source}" * QUEUES + ",tx_pcap=/dev/null" * QUEUES,
                  args=[f"--rxq={QUEUES}", f"--txq={QUEUES}", "--rss-udp"])
    app.run("flow create 0 ingress pattern eth / ipv4 / udp dst is 7 / end actions drop / end")

    def spread():
        wait_for(lambda: app.link_is_up(0), "the link")
        app.run("clear port xstats 0", "start")
        wait_for(lambda: app.xstats(0)["rx_good_packets"] == 180 * QUEUES, "the frames")
        counts = app.xstats(0)
        app.run("stop", "port stop 1", "port start 1")
        return [counts[f"rx_q{n}_packets"] for n in range(QUEUES)], counts["rx_handoff_packets"]

    echo = programs.echo()
    from_library, handed = spread()
    assert min(from_library) > 0 and handed > 0
    finish(echo)
    wait_for(lambda: not app.link_is_up(0), "the link to go down")
    testpmd(f"net_tack0,link={programs.link}").run("start")
    assert spread() == (from_library, 0)
