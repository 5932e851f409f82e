# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Sends a pcap file over a link between two stock testpmd processes, and compares what arrives.

usage: replay.py DRIVER INPUT; scratch files go beside INPUT.
"""

import os
import shutil
import sys
import time
from contextlib import closing
from itertools import zip_longest
from pathlib import Path

import capture
from capture import LONGEST_FRAME, count_of
from testpmd_prompt import Testpmd, TestpmdError

PATIENCE = 60  # seconds without progress
STANDARD_FRAME = 1518
JUMBO_OPTIONS = [f"--max-pkt-len={LONGEST_FRAME}", f"--mbuf-size={LONGEST_FRAME + 256}"]
TACK_PORT, PCAP_PORT = 0, 1
OUTPUT = "received.pcap"


class ReplayError(Exception):
    pass


def start_end(driver: Path, folder: Path, pcap: str, cpu: int, longest: int) -> Testpmd:
    """Forwards between a Tack port and a pcap port. File names are relative, so that no comma or
    space in a path reaches the devargs."""
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    eal = [f"--lcores=0@({cpus}),1@{cpu}", f"--vdev=net_tack0,link=demo-{os.getpid()}",
           f"--vdev=net_pcap0,{pcap}"]
    jumbo = JUMBO_OPTIONS if longest > STANDARD_FRAME else []
    return Testpmd(driver, folder, eal, ["--total-num-mbufs=8192", *jumbo], PATIENCE)


def wait_for_packets(receiver: Testpmd, total: int) -> None:
    arrived, moved = 0, time.monotonic()
    while arrived < total:
        time.sleep(0.05)
        now = receiver.xstats(PCAP_PORT)["tx_good_packets"]
        if now > arrived:
            arrived, moved = now, time.monotonic()
        elif time.monotonic() > moved + PATIENCE:
            raise ReplayError(f"only {arrived:,} of {count_of(total)} arrived")
        if sys.stdout.isatty():
            print(f"{arrived / total:4.0%}" if arrived < total else "    ", end="\r", flush=True)


def transfer(driver: Path, source: Path, total: int, longest: int) -> dict[str, int]:
    """Returns the sender's Tx counters and the receiver's Rx counters."""
    cpus, folder = sorted(os.sched_getaffinity(0)), source.parent
    with (closing(start_end(driver, folder, f"rx_pcap={source.name}", cpus[0], longest)) as sender,
          closing(start_end(driver, folder, f"tx_pcap={OUTPUT}", cpus[-1], longest)) as receiver):
        for end in sender, receiver:
            end.until_prompt()
        for end in receiver, sender:
            end.wait_for_link(TACK_PORT)
            # Without retries testpmd itself drops what a full ring refuses.
            end.run("set fwd io retry")
            end.run("set burst tx delay 10 retry 500000")
            end.run("start")
        wait_for_packets(receiver, total)
        return {name: value for end, side in ((sender, "tx_"), (receiver, "rx_"))
                for name, value in end.xstats(TACK_PORT).items() if name.startswith(side)}


def compare(sent: Path, received: Path) -> None:
    for number, (ours, theirs) in enumerate(zip_longest(*map(capture.read, (sent, received))), 1):
        if ours != theirs:
            raise ReplayError(f"packet {number:,} did not arrive as it was sent")


def report(counters: dict[str, int], total: int) -> None:
    streamed = counters["tx_streamed_packets"]
    rows = {
        "sent inline": counters["tx_inline_packets"] - streamed,
        "sent inline, streamed": streamed,
        "sent by pointer": counters["tx_pointer_packets"],
        "in full reports": counters["rx_full_cqes"],
        "in mini reports": counters["rx_mini_cqes"],
    }
    for label, number in rows.items():
        print(f"  {label:22}{number:12,}{number / total:8.1%}")


def replay(driver: Path, source: Path) -> None:
    total = size = longest = 0
    for packet in capture.read(source):
        total += 1
        size += len(packet.frame)
        longest = max(longest, len(packet.frame))
    if shutil.disk_usage(source.parent).free < source.stat().st_size:
        raise ReplayError(f"{source.parent} has no room for what arrives; TMPDIR names another")
    print(f"\nReplaying {count_of(total)} from one dpdk-testpmd to another, over a Tack link",
          flush=True)
    counters = transfer(driver, source, total, longest)
    compare(source, source.with_name(OUTPUT))
    print(f"All arrived in order, and all {size:,} bytes are identical.")
    report(counters, total)


def main() -> None:
    driver, source = (Path(name).absolute() for name in sys.argv[1:])
    try:
        replay(driver, source)
    except capture.CaptureError as error:
        sys.exit(f"demo.sh: the capture of what arrived {error}")
    except (ReplayError, TestpmdError, OSError) as error:
        sys.exit(f"demo.sh: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
