# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Writes the traffic to replay as plain pcap: usage: prepare.py OUTPUT [CAPTURE]"""

import random
import struct
import sys
from pathlib import Path
from typing import Iterator

import capture

# Generated traffic: small packets, IMIX, then full ones.
PHASES = [(60000, [64]), (30000, [64] * 7 + [570] * 4 + [1500]), (10000, [1500])]


def udp_frame(length: int, flow: int, payload: bytes) -> bytes:
    """Between locally administered addresses, in the IPv4 range kept for benchmarks."""
    ip = bytearray(struct.pack("!BxH4xBB2x4B4B", 0x45, length - 14, 64, 17,
                               198, 18, 0, 1, 198, 19, 0, 1))
    ip[10:12] = (-sum(struct.unpack("!10H", ip)) % 0xFFFF).to_bytes(2, "big")
    udp = struct.pack("!HHH2x", 1024 + flow, 9, length - 34)
    return bytes.fromhex("020000000002 020000000001 0800") + ip + udp + payload


def generate() -> Iterator[bytes]:
    seeded = random.Random(0)
    for count, lengths in PHASES:
        for length in seeded.choices(lengths, k=count):
            yield udp_frame(length, seeded.randrange(64), seeded.randbytes(length - 42))


def main() -> None:
    output, *captures = map(Path, sys.argv[1:])
    try:
        print(f"Reading {captures[0]}" if captures else "Generating traffic", flush=True)
        capture.write(output, capture.select(captures[0]) if captures else generate())
    except capture.CaptureError as error:
        sys.exit(f"demo.sh: {captures[0]} {error}")
    except OSError as error:
        sys.exit(f"demo.sh: cannot write {output}: {error.strerror}; TMPDIR names another folder")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
