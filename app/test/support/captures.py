# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Traffic to replay: public captures from beside the checkout, or else made-up ones like them."""

import contextlib
import functools
import random
import tempfile
from pathlib import Path

from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, LLC, Dot1Q, Dot3, Ether
from scapy.utils import RawPcapReader, wrpcap

from support.harness import TOP

CAPTURES = ["web.pcap", "many-protocols.pcap"]
ADDRESSES = {"src": "02:00:00:00:00:01", "dst": "02:00:00:00:00:02"}
FLOWS = 60
DIFFERENT_PACKETS = 600
REPEATS = 5

folder = functools.cache(lambda: tempfile.TemporaryDirectory(prefix="tack-captures-"))


def made_up_packet(seeded, number, many_protocols):
    flow = seeded.randrange(FLOWS)
    own = random.Random(flow)
    source, target = (f"198.18.{own.randrange(256)}.{own.randrange(1, 255)}" for _ in range(2))
    ether, ip = Ether(**ADDRESSES), IP(src=source, dst=target, id=number)
    port = own.randrange(1024, 65536)
    transport = (UDP(sport=port, dport=443) if flow % 3 == 0
                 else TCP(sport=port, dport=80, seq=number, flags="A"))
    payload = seeded.randbytes(seeded.choice([0, 6, seeded.randrange(1300), 1300, 1300]))
    # A card compresses only the completions of like packets in a row.
    if not many_protocols or number // 8 % 2 == 0:
        return ether / ip / transport / payload
    return seeded.choice([
        ether / ARP(hwsrc=ADDRESSES["src"], psrc=ip.src, pdst=ip.dst),
        ether / ip / ICMP() / payload,
        ether / IPv6(src=f"2001:db8::{flow}", dst="2001:db8:1::1") / UDP() / payload,
        ether / Dot1Q(vlan=7) / Dot1Q(vlan=flow) / ip / UDP() / payload,
        Dot3(**ADDRESSES) / LLC() / bytes(43),
    ])


@functools.cache
def capture_file(name):
    public = TOP.parent / "shared/captures" / name
    if public.exists():
        return public
    seeded, path = random.Random(name), Path(folder().name, name)
    frames = [bytes(made_up_packet(seeded, number, name != "web.pcap"))
              for number in range(DIFFERENT_PACKETS)]
    wrpcap(str(path), frames * REPEATS, linktype=1)
    return path


def frames_in(path):
    with contextlib.closing(RawPcapReader(str(path))) as reader:
        return [frame for frame, _ in reader]
