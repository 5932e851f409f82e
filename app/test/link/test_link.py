# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Traffic between two stock testpmd processes over a shared-memory link."""

import re
from pathlib import Path

import pytest

from support.captures import CAPTURES, capture_file, frames_in
from support.harness import DRIVER, unique, wait_for

MIB = 1 << 20


def replay(testpmd, tmp_path, capture, sender_args, receiver_args, **options):
    """Checks that the capture crosses unchanged, and returns both ends' xstats."""
    link, expected = f"net_tack0,link={unique('link')}", frames_in(capture)
    receiver = testpmd(f"{link},{receiver_args}", f"net_pcap0,tx_pcap={tmp_path}/out.pcap",
                       **options)
    sender = testpmd(f"net_pcap0,rx_pcap={capture}", f"{link},{sender_args}", **options)
    wait_for(lambda: sender.link_is_up(1), "the link")
    receiver.run("start")
    sender.run("set fwd io retry", "set burst tx delay 100 retry 1000000", "start")
    wait_for(lambda: receiver.xstats(1)["tx_good_packets"] == len(expected), "every packet")
    sent, received = sender.xstats(1), receiver.xstats(0)
    receiver.quit()
    sender.quit()
    assert frames_in(tmp_path / "out.pcap") == expected
    assert sent["tx_good_packets"] == received["rx_good_packets"] == len(expected)
    assert sent["tx_good_bytes"] == received["rx_good_bytes"] == sum(map(len, expected))
    assert sent["tx_inline_packets"] + sent["tx_pointer_packets"] == len(expected)
    assert received["rx_full_cqes"] + received["rx_mini_cqes"] == len(expected)
    assert sent["tx_errors"] == received["rx_errors"] == received["rx_missed_errors"] == 0
    return sent, received


@pytest.mark.parametrize("compress", [0, 1])
@pytest.mark.parametrize("inline", ["auto", "never", "always", "stream", "128"])
@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_crosses_unchanged(testpmd, tmp_path, name, inline, compress):
    capture, devargs = capture_file(name), f"inline={inline},cqe_comp={compress}"
    sent, received = replay(testpmd, tmp_path, capture, devargs, devargs)
    count = sent["tx_good_packets"]
    if inline != "auto":
        longest = {"never": 0, "128": 128}.get(inline, 9999)
        assert sent["tx_inline_packets"] == sum(len(f) <= longest for f in frames_in(capture))
        assert sent["tx_streamed_packets"] == (count if inline == "stream" else 0)
    if compress:
        assert received["rx_mini_cqes"] > count * 0.8
    else:
        assert received["rx_mini_cqes"] == 0


@pytest.mark.parametrize("inline", ["never", "always", "stream"])
def test_the_portable_path(testpmd, tmp_path, inline):
    replay(testpmd, tmp_path, capture_file("web.pcap"), f"inline={inline}", "",
           eal=["--no-pci", "-d", DRIVER, "--force-max-simd-bitwidth=64"])


@pytest.mark.parametrize("sender, receiver", [("share=0", ""), ("share=1", "share=0")])
def test_pointers_need_both_ends_trust(testpmd, tmp_path, sender, receiver):
    sent, _ = replay(testpmd, tmp_path, capture_file("web.pcap"),
                     f"inline=never,{sender}", receiver)
    assert sent["tx_pointer_packets"] == 0


@pytest.mark.parametrize("receiver", ["lend=0", "lend=1"])
def test_lending_needs_both_ends_wish(testpmd, tmp_path, receiver):
    capture = capture_file("web.pcap")
    _, received = replay(testpmd, tmp_path, capture, "inline=never,lend=1", receiver)
    large = sum(len(frame) >= 512 for frame in frames_in(capture))
    assert received["rx_lent_packets"] == (large if receiver == "lend=1" else 0)


def ring_memory(end, field):
    maps = Path(f"/proc/{end.process.pid}/smaps").read_text()
    return sum(int(kib) << 10
               for kib in re.findall(rf"memfd:tack-(?!capture).*\n(?:.*\n)*?{field}: +(\d+)", maps))


@pytest.mark.parametrize("queues, descriptors, limit",
                         [(1, 1024, 36), (1, 32768, 340), (16, 4096, 540)])
def test_shared_memory_is_bounded(testpmd, queues, descriptors, limit):
    link = f"net_tack0,link={unique('link')}"
    args = [f"--rxq={queues}", f"--txq={queues}", f"--rxd={descriptors}", f"--txd={descriptors}"]
    ends = [testpmd(link, args=args) for _ in range(2)]
    for end in ends:
        wait_for(lambda: end.link_is_up(0), "the link")
        assert 0 < ring_memory(end, "Size") <= limit * MIB and ring_memory(end, "Rss") <= 8 * MIB
    ends[0].run("port stop 0")
    wait_for(lambda: sum(ring_memory(end, "Size") for end in ends) == 0, "the rings to go")
