# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Tunnels through stock testpmd, on each kind of rail: RSS, packet types and rules.

Scapy builds the frames. Each carries its number in its source address, which testpmd prints.
"""

import collections
import functools
import itertools
import random
import re
import socket

import pytest
from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III, ERSPAN_PlatformSpecific
from scapy.contrib.geneve import GENEVE, GeneveOptions
from scapy.contrib.gtp import GTP_U_Header, GTP_UDPPort_ExtensionHeader, GTPPDUSessionContainer
from scapy.contrib.mpls import MPLS
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6, IPv6ExtHdrFragment
from scapy.layers.ipsec import ESP
from scapy.layers.l2 import GRE, Dot1Q, Ether
from scapy.layers.ppp import PPPoE
from scapy.layers.sctp import SCTP
from scapy.layers.vxlan import VXLAN
from scapy.packet import Raw
from scapy.utils import wrpcap

from cxsim.machine import Machine
from support.harness import unique, wait_for

FLOWS = 200
QUEUES = 4
KEY = bytes.fromhex("6d5a56da255b0ec24167253d43a38fb0d0ca2bcb"
                    "ae7b30b477cb2da38030f20c6a42b73bbeac01fa")
Arrival = collections.namedtuple("Arrival", "number queue hash mark flags type")

on_each_rail = pytest.mark.parametrize("rail", ["link", "nic", "port"])


def eth(**fields):
    return Ether(src="02:00:00:00:00:00", dst="02:00:00:00:55:01", **fields)


def v4(src="192.0.2.1", dst="192.0.2.2", **fields):
    return IP(src=src, dst=dst, **fields)


def v6(src="2001:db8::1", dst="2001:db8::2", **fields):
    return IPv6(src=src, dst=dst, **fields)


def type_of(ip):
    return 0x86dd if isinstance(ip, IPv6) else 0x0800


def udp(port):
    return UDP(sport=0xa5a5, dport=port)


def gtp(teid=1, **fields):
    return udp(2152) / GTP_U_Header(gtp_type=255, teid=teid, **fields)


def pppoe(ip, session=1):
    return PPPoE(sessionid=session) / Raw(b"\0\x57" if isinstance(ip, IPv6) else b"\0\x21") / ip


# Name -> the packet type, and what follows the outer IP header, given the inner one.
TUNNELS = {
    "vxlan": ("VXLAN", lambda ip: udp(4789) / VXLAN(flags=8, vni=1) / eth() / ip),
    "vxlan-gpe": ("VXLAN_GPE", lambda ip: udp(4790) / VXLAN(
        flags=12, NextProtocol=1 + isinstance(ip, IPv6)) / ip),
    "vxlan-gpe-eth": ("VXLAN_GPE", lambda ip: udp(4790) / VXLAN(flags=12, NextProtocol=3) / eth()
                      / Dot1Q() / ip),
    "geneve": ("GENEVE", lambda ip: udp(6081) / GENEVE(
        proto=0x6558, optionlen=3, options=GeneveOptions(length=2, data=bytes(8))) / eth() / ip),
    "gre": ("GRE", lambda ip: GRE(chksum_present=1, key_present=1, seqnum_present=1,
                                  proto=type_of(ip)) / ip),
    "nvgre": ("NVGRE", lambda ip: GRE(key_present=1, proto=0x6558) / eth() / ip),
    "erspan-1": ("GRE", lambda ip: GRE(proto=0x88be) / eth(type=type_of(ip)) / ip),
    "erspan-2": ("GRE", lambda ip: GRE(seqnum_present=1, proto=0x88be) / ERSPAN_II() / eth() / ip),
    "erspan-3": ("GRE", lambda ip: GRE(proto=0x22eb) / ERSPAN_III(o=1) / ERSPAN_PlatformSpecific()
                 / eth() / ip),
    "gtp-u": ("GTPU", lambda ip: gtp() / ip),
    "gtp-u-extended": ("GTPU", lambda ip: gtp(E=1, next_ex=0x40) / GTP_UDPPort_ExtensionHeader(
        length=1, next_ex=0x85) / GTPPDUSessionContainer(QFI=9) / ip),
    "ip-in-ip": ("IP", lambda ip: ip),
    "nested": ("VXLAN", lambda ip: udp(4789) / VXLAN(flags=8) / eth() / v4("192.0.2.3")
               / UDP(sport=1, dport=2152) / GTP_U_Header(gtp_type=255) / ip),
}
# Likewise, after the Ethernet addresses.
SHIMS = {
    "mpls": ("MPLS", lambda ip: eth(type=0x8847) / MPLS(s=0) / MPLS(s=0) / MPLS(s=1) / ip),
    "pppoe": ("PPPOE", lambda ip: eth() / Dot1Q(type=0x8864) / pppoe(ip)),
}
KINDS = [*TUNNELS, *SHIMS]


def toeplitz(data):
    key, result = int.from_bytes(KEY, "big"), 0
    for at, bit in enumerate(f"{int.from_bytes(data, 'big'):0{8 * len(data)}b}"):
        result ^= int(bit) * (key >> (8 * len(KEY) - 32 - at)) & 0xffffffff
    return result


def exchange(testpmd, folder, rail, frames, args=(), commands=()):
    """Returns what a port with four queues made of the frames, and all that it printed."""
    source, machine, link = folder / unique("in"), Machine(folder), unique("steer")
    wrpcap(str(source), [frame[:8] + number.to_bytes(4, "big") + frame[12:].ljust(48, b"\0")
                         for number, frame in enumerate(map(bytes, frames))], linktype=1)
    pcap = f"net_pcap0,rx_pcap={source}"
    vdevs = {"link": [f"net_tack0,link={link}"], "nic": ["net_tack0,nic=mlx5_0"],
             "port": [pcap, "net_tack0,port=net_pcap0"]}[rail]
    port = len(vdevs) - 1
    # In whole lines, or the prompt and the log could come in the middle of a packet's.
    app = testpmd(*vdevs, wrapper=["stdbuf", "-oL", *(machine.wrapper() if rail == "nic" else ())],
                  args=[f"--rxq={QUEUES}", f"--txq={QUEUES}", "--forward-mode=rxonly",
                        "--mbuf-size=2176", "--total-num-mbufs=40000", "--rxd=8192", *args],
                  memory=("--no-huge", "-m", "400"))
    said = app.run(f"set port {port} ptype_mask 0x0fffffff",
                   *(command.format(port=port) for command in commands))
    assert not re.search("Caught PMD error|Bad arg|Invalid|Unable|failed", said), said
    app.run("set verbose 1")
    app.process.stdin.write(b"start\n")
    if rail != "port":
        far = f"link={link}" if rail == "link" else "nic=mlx5_1"
        sender = testpmd(f"net_tack1,{far}", pcap,
                         wrapper=machine.joiner() if rail == "nic" else ())
        wait_for(lambda: sender.link_is_up(0), "the link")
        sender.run("set fwd io retry", "set burst tx delay 100 retry 1000000", "start")
    wait_for(lambda: app.output().count("ol_flags:") >= len(frames), "the frames")

    def field(pattern, text):
        found = re.search(pattern, text)
        return found and int(found[1], 16)

    return [Arrival(int(number.replace(":", ""), 16), field(r"Receive queue=0x(\w+)", text),
                    field(r"RSS hash=0x(\w+)", text), field(r"matched ID=0x(\w+)", text),
                    set(flags.split()), set(re.search(r"hw ptype: ([\w ]*)", text)[1].split()))
            for number, text, flags in re.findall(r"src=02:00:(\S+) (.*)(?s:.*?)ol_flags:(.*)",
                                                  app.output())], app


@functools.cache
def template(kind, outer, inner):
    """The frame, and the bytes in it that stand for the inner flow."""
    ip = inner(*(("198.18.7.7", "198.19.7.7") if inner is v4 else ("2001:2::7", "2001:2::8")))
    ip /= TCP(sport=0x7777, dport=0x7778) / bytes(8)
    frame = SHIMS[kind][1](ip) if kind in SHIMS else eth() / outer() / TUNNELS[kind][1](ip)
    return bytes(frame), bytes(ip)[12 if inner is v4 else 8:][:12 if inner is v4 else 36]


def assert_flows_spread(testpmd, folder, rail, kinds):
    """Each flow has two packets in a row, whose outer addresses, ports and IP versions differ."""
    draw, frames, facts = random.Random(1), [], []
    flows = [(kind, inner, draw.randbytes(12 if inner is v4 else 36))
             for kind in kinds for inner in (v4, v6) * (FLOWS // 2)]
    for (n, (kind, inner, flow)), turn in itertools.product(enumerate(flows), range(2)):
        frame, placeholder = template(kind, (v4, v6)[(n // 2 + turn) % 2], inner)
        for own in socket.inet_aton("192.0.2.1"), b"\x0d\xb8" + bytes(11) + b"\1", b"\xa5\xa5":
            frame = frame.replace(own, draw.randbytes(len(own)), 1)
        frames.append(frame.replace(placeholder, flow))
        facts.append((kind, inner, flow))
    arrivals, app = exchange(testpmd, folder, rail, frames, args=["--rss-level-inner"])
    assert sorted(arrival.number for arrival in arrivals) == list(range(len(frames)))
    by_flow, shares = collections.defaultdict(list), collections.Counter()
    for arrival in arrivals:
        by_flow[facts[arrival.number]].append(arrival)
    for (kind, inner, flow), (first, second) in by_flow.items():
        assert first.number < second.number and first.queue == second.queue, kind
        assert first.hash == second.hash == toeplitz(flow[:-4]), kind
        shares[kind, first.queue] += 1
        l3 = "L3_IPV4" if inner is v4 else "L3_IPV6"
        if kind in SHIMS:
            assert first.type == {f"L2_ETHER_{SHIMS[kind][0]}", l3, "L4_TCP"}
        elif kind != "nested":
            assert first.type >= {f"TUNNEL_{TUNNELS[kind][0]}", f"INNER_{l3}", "INNER_L4_TCP"}, kind
    assert min(shares[share] for share in itertools.product(kinds, range(QUEUES))) > FLOWS // 8
    return app


@on_each_rail
def test_flows_in_tunnels_spread_whole_and_in_order(testpmd, tmp_path, rail):
    assert_flows_spread(testpmd, tmp_path, rail, KINDS)


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
def test_a_card_keeps_only_the_tunnels_that_it_knows(testpmd, tmp_path, kind):
    app = assert_flows_spread(testpmd, tmp_path, "nic", [kind])
    known = kind in ("vxlan", "geneve", "gre", "nvgre")
    assert ("now run in software" not in app.output()) == known


@on_each_rail
def test_a_cut_inner_header_counts_as_its_outer_packet(testpmd, tmp_path, rail):
    whole = [template(kind, v6, inner)[0] for kind in TUNNELS if kind != "nested"
             for inner in (v4, v6)]
    frames = [frame[:length] for frame in whole for length in range(62, len(frame) - 8, 3)]
    outer = toeplitz(bytes(v6())[8:])
    for arrival in exchange(testpmd, tmp_path, rail, frames, args=["--rss-level-inner"])[0]:
        assert arrival.hash == outer and not any("TUNNEL" in name for name in arrival.type)


A, B, PORTS = socket.inet_aton("192.0.2.1"), socket.inet_aton("192.0.2.2"), bytes([0, 1, 0, 2])
XORED = bytes([0, 0, 0, 3]) * 2 + bytes([0, 3]) * 2
HASHES = {
    "symmetric": ("func symmetric_toeplitz types ipv4-tcp end", TCP(sport=1, dport=2), XORED),
    "source": ("types ipv4 l3-src-only end", TCP(), A),
    "destination": ("types ipv4-udp l3-dst-only l4-dst-only end", UDP(sport=1, dport=2),
                    B + PORTS[2:]),
    "both": ("types ipv4 l3-src-only l3-dst-only end", TCP(), A + B),
    "sctp": ("types ipv4-sctp end", SCTP(sport=1, dport=2), A + B + PORTS),
    "esp": ("types esp end", ESP(spi=0x10002), A + B + PORTS),
    "inner": ("level 2 types ipv4-tcp end", gtp() / v4("192.0.2.2") / TCP(sport=1, dport=2),
              B + B + PORTS),
    "outer": ("level 1 types ipv4 end", gtp() / v4("192.0.2.2") / TCP(), A + B),
}


@pytest.mark.parametrize("rail, names", [
    *((rail, list(HASHES)) for rail in ("link", "nic", "port")),
    *(pytest.param("nic", [name], marks=pytest.mark.full, id=name) for name in HASHES)])
def test_a_rule_chooses_what_is_hashed(testpmd, tmp_path, rail, names):
    rules = [f"flow create {{port}} ingress pattern eth / ipv4 tos is {4 * n} / end "
             f"actions rss {HASHES[name][0]} / end" for n, name in enumerate(names)]
    frames = [eth() / v4(tos=4 * n) / HASHES[name][1] for n, name in enumerate(names)]
    for arrival in exchange(testpmd, tmp_path, rail, frames, commands=rules)[0]:
        name = names[arrival.number]
        assert arrival.hash == toeplitz(HASHES[name][2]), name
        assert arrival.queue == arrival.hash % QUEUES


@on_each_rail
def test_ip_inside_mpls_spreads_under_the_default_rss(testpmd, tmp_path, rail):
    frames = [SHIMS["mpls"][1](v4(f"198.18.0.{n}") / UDP()) if n % 2 else eth() / v4() / UDP()
              for n in range(100)]
    arrivals, app = exchange(testpmd, tmp_path, rail, frames)
    for arrival in arrivals:
        assert arrival.hash == toeplitz(socket.inet_aton(frames[arrival.number][IP].src) + B)
        assert arrival.queue == arrival.hash % QUEUES
    app.process.stdin.write(b"stop\nshow port stats all\n")
    assert int(wait_for(lambda: re.search(r"RX-bytes: +(\d+)\n", app.output()),
                        "the statistics")[1]) == 60 * len(frames)


def session(qfi):
    return gtp(9, E=1, next_ex=0x85) / GTPPDUSessionContainer(QFI=qfi) / v4() / TCP()


INNER = eth() / v4() / TCP()
FRAGMENTS = "fragment_offset spec {} fragment_offset mask {}"
# A pattern, and a frame that it takes if the value is 5, and leaves if that is 6.
RULES = [
    ("ipv4 / udp / vxlan vni is 5", lambda n: v4() / udp(4789) / VXLAN(flags=8, vni=n) / INNER),
    ("ipv6 / udp dst is 4789 / vxlan / eth / vlan vid is 5",
     lambda n: v6() / udp(4789) / VXLAN(flags=8) / eth() / Dot1Q(vlan=n) / v4() / UDP()),
    ("ipv4 / udp / vxlan-gpe vni is 5",
     lambda n: v4() / udp(4790) / VXLAN(flags=12, NextProtocol=3, vni=n) / INNER),
    ("ipv4 / udp / geneve vni is 5", lambda n: v4() / udp(6081) / GENEVE(vni=n) / INNER),
    ("ipv6 / udp / geneve / eth / ipv6 dst is ::5 / udp dst is 7",
     lambda n: v6() / udp(6081) / GENEVE() / eth() / v6(dst=f"::{n}") / udp(7)),
    ("ipv4 / gre / gre_key value is 5",
     lambda n: v4() / GRE(chksum_present=1, key_present=1, key=n) / v4() / TCP()),
    ("ipv6 / gre / gre_option key is 5", lambda n: v6() / GRE(key_present=1, key=n) / v4() / TCP()),
    ("ipv4 / nvgre tni is 5", lambda n: v4() / GRE(key_present=1, key=n << 8) / INNER),
    ("ipv4 / gre protocol is 0x88be / eth / ipv4 / tcp dst is 5",
     lambda n: v4() / TUNNELS["erspan-2"][1](v4() / TCP(dport=n))),
    ("ipv4 / udp / gtpu teid is 5", lambda n: v4() / gtp(n) / v4() / TCP()),
    ("ipv6 / udp / gtp teid is 5", lambda n: v6() / gtp(n) / Raw(b"no IP")),
    ("ipv4 / udp / gtp / gtp_psc qfi is 5", lambda n: v4() / session(n)),
    ("ipv4 / udp / gtpu / ipv4 src is 10.0.0.5",
     lambda n: v4() / gtp() / v4(f"10.0.0.{n}") / TCP()),
    ("ipv4 / ipv6 src is ::5", lambda n: v4() / v6(f"::{n}") / TCP()),
    ("mpls label is 5", lambda n: MPLS(label=n) / v4() / TCP()),
    ("mpls label is 9 / mpls label is 5 / ipv4",
     lambda n: MPLS(label=9, s=0) / MPLS(label=n) / v4()),
    ("ipv4 dst is 10.1.0.5", lambda n: MPLS(label=8) / v4(dst=f"10.1.0.{n}") / TCP()),
    ("pppoes seid is 5 / ipv6 / tcp", lambda n: pppoe(v6() / TCP(), n)),
    ("ipv4 / sctp dst is 5", lambda n: v4() / SCTP(dport=n)),
    ("ipv4 / icmp type is 3 code is 5", lambda n: v4() / ICMP(type=3, code=n)),
    ("ipv6 / icmp6 type is 128 code is 5", lambda n: v6() / ICMPv6EchoRequest(code=n)),
    ("ipv4 / esp spi is 5", lambda n: v4() / ESP(spi=n)),
    (f"ipv4 tos is 4 {FRAGMENTS.format(0, 0x3fff)}", lambda n: v4(tos=4, flags=7 - n) / UDP()),
    (f"ipv4 tos is 8 {FRAGMENTS.format(0x2000, 0x3fff)} / udp dst is 5",
     lambda n: v4(tos=8, flags="MF") / udp(n)),
    (f"ipv4 tos is 12 {FRAGMENTS.format(8, 0x1fff)} fragment_offset last 0x1fff / udp",
     lambda n: v4(tos=12, frag=13 - n) / UDP()),
    (f"ipv4 tos is 16 {FRAGMENTS.format(1, 0x3fff)} fragment_offset last 0x3fff",
     lambda n: v4(tos=16, frag=6 - n) / UDP()),
    ("ipv6 has_frag_ext is 1 / udp dst is 5", lambda n: v6() / IPv6ExtHdrFragment(m=1) / udp(n)),
]


@on_each_rail
def test_each_item_tells_frames_apart(testpmd, tmp_path, rail):
    rules = [f"flow create {{port}} ingress pattern eth / {pattern} / end "
             f"actions mark id {n} / queue index {n % QUEUES} / end"
             for n, (pattern, _) in enumerate(RULES)]
    rules.append("flow create {port} priority 1 ingress pattern end actions flag / end")
    frames = [eth() / build(value) for _, build in RULES for value in (5, 6)]
    for arrival in exchange(testpmd, tmp_path, rail, frames, commands=rules)[0]:
        n, miss = divmod(arrival.number, 2)
        assert "RTE_MBUF_F_RX_FDIR" in arrival.flags
        assert arrival.mark == (None if miss else n), RULES[n][0]
        assert miss or arrival.queue == n % QUEUES


@on_each_rail
def test_a_rule_for_ip_saves_it_from_a_drop_inside_mpls_too(testpmd, tmp_path, rail):
    """A card takes both rules."""
    rules = ["flow create {port} ingress pattern eth / ipv4 / end actions queue index 3 / end",
             "flow create {port} ingress pattern eth / end actions drop / end"]
    frames = [eth() / v4() / UDP(), eth() / MPLS() / v4() / UDP()]
    arrivals = exchange(testpmd, tmp_path, rail, frames, commands=rules)[0]
    assert [arrival.queue for arrival in arrivals] == [3, 3]
