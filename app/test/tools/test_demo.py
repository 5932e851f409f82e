# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""devtools/demo.sh: the captures that it takes and refuses, and the replay."""

import gzip
import lzma
import os
import random
import re
import struct
import subprocess
import sys

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader, wrpcap

from support.captures import CAPTURES, capture_file
from support.harness import BUILD, DRIVER, TOP

sys.path[:0] = [str(TOP / "app/capture"), str(TOP / "devtools/demo")]
import capture  # noqa: E402
import prepare  # noqa: E402
import replay  # noqa: E402

FRAMES = [random.Random(length).randbytes(length) for length in (14, 42, 61, 1514)]


def pcap(frames=FRAMES, order="<", magic=0xA1B2C3D4, link=1, snap=65535, extra=b""):
    return struct.pack(f"{order}IHH8xII", magic, 2, 4, snap, link) + b"".join(
        struct.pack(f"{order}8xII", len(frame[:snap]), len(frame)) + extra + frame[:snap]
        for frame in frames)


def block(order, kind, body):
    body += bytes(-len(body) % 4)
    length = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + length + body + length


def pcapng(frames=FRAMES, order="<", kind=6, links=(1,), interface=0):
    def packet(frame):
        fields = {2: struct.pack(f"{order}H10xI", interface, len(frame)), 3: b"",
                  6: struct.pack(f"{order}I8xI", interface, len(frame))}[kind]
        return block(order, kind, fields + struct.pack(f"{order}I", len(frame)) + frame)

    return b"".join([
        block(order, 0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1)),
        *(block(order, 1, struct.pack(f"{order}H2xI", link, 0)) for link in links),
        block(order, 4, bytes(4)), *map(packet, frames)])


def selected(folder, content):
    path = folder / "capture"
    path.write_bytes(content)
    return list(capture.select(path))


def demo(*arguments):
    return subprocess.run([TOP / "devtools/demo.sh", *arguments], text=True, capture_output=True,
                          env={**os.environ, "TACK_BUILD": str(BUILD)}, timeout=600)


def assert_all_counted(printed, total):
    rows = re.findall(r"(?m)^  (sent|in) \D+([\d,]+) +[\d.]+%$", printed)
    for side in "sent", "in":
        assert sum(int(count.replace(",", "")) for row, count in rows if row == side) == total
    assert "bytes are identical" in printed


FORMS = {
    "pcap": pcap(),
    "big-endian": pcap(order=">"),
    "nanoseconds": pcap(magic=0xA1B23C4D),
    "big-endian nanoseconds": pcap(order=">", magic=0xA1B23C4D),
    "extended": pcap(magic=0xA1B2CD34, extra=bytes(8)),
    "check sequence": pcap(link=0x24000001),
    "gzip": gzip.compress(pcap()),
    "pcapng": pcapng(),
    "big-endian pcapng": pcapng(order=">"),
    "old blocks": pcapng(kind=2),
    "simple blocks": pcapng(kind=3),
    "two sections": pcapng(FRAMES[:1]) + pcapng(FRAMES[1:], ">", links=(101, 1), interface=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frames(tmp_path, form):
    assert selected(tmp_path, FORMS[form]) == FRAMES


def test_agrees_with_scapy(tmp_path):
    packets = [Ether(frame) for frame in FRAMES]
    wrpcap(str(tmp_path / "theirs"), packets, nano=True, endianness=">")
    capture.write(tmp_path / "ours", capture.select(tmp_path / "theirs"))
    assert [frame for frame, _ in RawPcapReader(str(tmp_path / "ours"))] == FRAMES


def test_generated_frames_are_valid_udp():
    packet = Ether(next(prepare.generate()))
    checksum = packet[IP].chksum
    del packet[IP].chksum
    assert Ether(bytes(packet))[IP].chksum == checksum
    assert (len(packet), packet[IP].len, packet[UDP].len) == (64, 50, 30)


@pytest.mark.parametrize("content, message", [
    (b"", "is empty"),
    (b"GET / HTTP/1.1\r\n", "is not a pcap or pcapng capture"),
    (lzma.compress(pcap()), "is packed with xz; unpack it first"),
    (pcap([]), "holds no packets"),
    (pcapng([]), "holds no packets"),
    (pcap()[:-1], "is truncated: it ends inside packet 4"),
    (pcapng()[:-1], "is truncated: it ends inside block 7"),
    (gzip.compress(pcap())[:-20], "is truncated"),
    (pcap(link=113), r"not Ethernet but link type 113 \(Linux cooked"),
    (pcapng(links=(101,)), r"not Ethernet but link type 101 \(raw IP"),
    (pcapng(interface=1), "block 4 names an unknown interface"),
    (pcap([]) + b"\xff" * 16, "packet 1 has an impossible length"),
    (pcap([bytes(20000)]), "longer than 9,622 bytes"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_refusal_names_the_cause(tmp_path, content, message):
    with pytest.raises(capture.CaptureError, match=message):
        selected(tmp_path, content)


@pytest.mark.parametrize("form", ["pcap", "pcapng"])
def test_a_cut_anywhere_is_seen(tmp_path, form):
    whole = {"pcap": pcap, "pcapng": pcapng}[form]
    between_packets = [len(whole(FRAMES[:count])) for count in (1, 2)]
    content = whole(FRAMES[:3])
    for length in set(range(1, len(content))).difference(between_packets):
        with pytest.raises(capture.CaptureError, match="is truncated|holds no packets"):
            selected(tmp_path, content[:length])


@pytest.mark.parametrize("form", ["pcap", "gzip", "pcapng", "simple blocks"])
def test_damage_gets_a_message_or_passes(tmp_path, form):
    seeded, refused = random.Random(1), 0
    for _ in range(500):
        content = bytearray(FORMS[form])
        content[seeded.randrange(200)] = seeded.randrange(256)
        try:
            selected(tmp_path, content)
        except capture.CaptureError:
            refused += 1
    assert refused > 0


def test_says_what_it_leaves_out(tmp_path, capsys):
    assert selected(tmp_path, pcap([b"", bytes(13), *FRAMES, bytes(9623)])) == FRAMES
    assert selected(tmp_path, pcap(snap=60)) == [frame[:60] for frame in FRAMES]
    assert selected(tmp_path, pcapng() + pcapng(links=(105,))) == FRAMES
    printed = capsys.readouterr().out
    for line in ("2 packets: shorter than", "1 packet: longer than", "cut 2 packets short",
                 "4 packets: not Ethernet"):
        assert line in printed


@pytest.mark.parametrize("arrived", [FRAMES[:3], FRAMES[::-1], FRAMES + FRAMES[:1],
                                     FRAMES[:3] + [FRAMES[3][:-1] + b"?"]])
def test_comparison_sees_any_difference(tmp_path, arrived):
    capture.write(tmp_path / "sent", FRAMES)
    capture.write(tmp_path / "arrived", arrived)
    with pytest.raises(replay.ReplayError):
        replay.compare(tmp_path / "sent", tmp_path / "arrived")


@pytest.mark.parametrize("content, word", [
    (None, "is missing"), (pcap()[:50], "is truncated"), (pcap(link=101), "not Ethernet"),
], ids=["missing", "truncated", "raw"])
def test_script_refuses_in_one_line(tmp_path, content, word):
    path = tmp_path / "a, b.pcap"
    if content:
        path.write_bytes(content)
    result = demo(path)
    assert result.returncode == 1
    line, = result.stderr.splitlines()
    assert str(path) in line and word in line


def test_replays_runts_and_jumbo_frames_in_an_awkward_folder(tmp_path, capsys):
    folder = tmp_path / "a, b=[c]"
    folder.mkdir()
    frames = FRAMES + [random.randbytes(n) for n in (2049, 9000, capture.LONGEST_FRAME)]
    capture.write(folder / "sent.pcap", frames * 200)
    replay.replay(BUILD / "drivers" / DRIVER, folder / "sent.pcap")
    assert_all_counted(capsys.readouterr().out, 1400)


def test_replays_a_real_capture(tmp_path, capsys):
    source = capture_file(CAPTURES[1])
    capture.write(tmp_path / "sent.pcap", capture.select(source))
    replay.replay(BUILD / "drivers" / DRIVER, tmp_path / "sent.pcap")
    assert_all_counted(capsys.readouterr().out, len(list(RawPcapReader(str(source)))))


def test_whole_demo():
    result = demo()
    assert result.returncode == 0, result.stderr
    assert_all_counted(result.stdout, 100000)
    assert "memif" in result.stdout.split("Rates", 1)[1] or len(os.sched_getaffinity(0)) < 2
