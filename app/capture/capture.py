#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Reads the frames of a pcap or pcapng file, gzipped or not, and writes plain pcap.

The demo imports it, and tack-bench runs it: tack-read-capture LONGEST_FRAME FILE

libpcap would do the reading, but it refuses a pcapng file whose interfaces differ in link type
or snapshot length, as those of merged captures do.
"""

import gzip
import io
import signal
import struct
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import BinaryIO, Callable, Iterable, Iterator, NamedTuple

SHORTEST_FRAME = 14
LONGEST_FRAME = 9622  # Tack's largest MTU, an Ethernet header and two VLAN tags
ETHERNET = 1
LINK_TYPES = {
    0: "BSD loopback", 9: "PPP", 12: "raw IP", 101: "raw IP", 105: "802.11",
    108: "BSD loopback", 113: "Linux cooked, as from tcpdump -i any", 127: "802.11 radiotap",
    220: "USB", 228: "raw IPv4", 229: "raw IPv6", 276: "Linux cooked, as from tcpdump -i any",
}
# Magic number -> size of a record's header: microseconds, nanoseconds, Kuznetzov's extension.
PCAP_MAGICS = {0xA1B2C3D4: 16, 0xA1B23C4D: 16, 0xA1B2CD34: 24}
PCAPNG_SECTION = b"\x0a\x0d\x0d\x0a"
PCAPNG_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
INTERFACE, OLD_PACKET, SIMPLE_PACKET, ENHANCED_PACKET = 1, 2, 3, 6
# Interface, captured length and original length, before the frame.
PACKET_FIELDS = {OLD_PACKET: "H10xII", ENHANCED_PACKET: "I8xII"}
PACKED_FORMATS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"\xfd7zX": "xz",
                  b"BZh9": "bzip2", b"PK\x03\x04": "zip"}
LARGEST_RECORD = 1 << 27


class CaptureError(Exception):
    """What is wrong with the file, worded to follow its name."""


class Packet(NamedTuple):
    link_type: int
    frame: bytes
    snapped: bool


def describe_link_type(link_type: int) -> str:
    name = LINK_TYPES.get(link_type)
    return f"link type {link_type}" + (f" ({name})" if name else "")


def read_exactly(stream: io.BufferedIOBase, size: int, what: str) -> bytes:
    if not 0 <= size <= LARGEST_RECORD:
        raise CaptureError(f"is damaged: {what} has an impossible length")
    data = stream.read(size)
    if len(data) < size:
        raise CaptureError(f"is truncated: it ends inside {what}")
    return data


def read_pcap(stream: io.BufferedIOBase, order: str, record_size: int) -> Iterator[Packet]:
    header = read_exactly(stream, 20, "the file header")
    # The upper half says whether frames end with their check sequence.
    link_type = struct.unpack(f"{order}16xI", header)[0] & 0xFFFF
    lengths = struct.Struct(f"{order}8xII")
    number = 0
    while record := stream.read(record_size):
        number += 1
        what = f"packet {number}"
        record += read_exactly(stream, record_size - len(record), what)
        captured, original = lengths.unpack_from(record)
        yield Packet(link_type, read_exactly(stream, captured, what), captured < original)


def read_blocks(stream: io.BufferedIOBase) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields each pcapng block's byte order, type and body. The first type is already read."""
    kind, order, number = PCAPNG_SECTION, "", 0
    while kind:
        number += 1
        what = f"block {number}"
        length = read_exactly(stream, 4, what)
        body = b""
        if kind == PCAPNG_SECTION:
            body = read_exactly(stream, 4, what)
            order = PCAPNG_ORDERS.get(body, "")
            if not order:
                raise CaptureError(f"is damaged: {what} names no byte order")
        body += read_exactly(stream, struct.unpack(f"{order}I", length)[0] - 12 - len(body), what)
        if read_exactly(stream, 4, what) != length:
            raise CaptureError(f"is damaged: the two lengths of {what} differ")
        yield order, kind, body
        kind = stream.read(4)


def unpack_packet(order: str, kind: int, body: bytes, interfaces: list[tuple[int, int]]) -> Packet:
    if kind == SIMPLE_PACKET:
        link_type, snap_length = interfaces[0]
        original, = struct.unpack_from(f"{order}I", body)
        start, captured = 4, min(original, snap_length or original)
    else:
        interface, captured, original = struct.unpack_from(order + PACKET_FIELDS[kind], body)
        start, link_type = 20, interfaces[interface][0]
    frame, = struct.unpack_from(f"{captured}s", body, start)
    return Packet(link_type, frame, captured < original)


def read_pcapng(stream: io.BufferedIOBase) -> Iterator[Packet]:
    interfaces: list[tuple[int, int]] = []
    for number, (order, raw_kind, body) in enumerate(read_blocks(stream), 1):
        kind, = struct.unpack(f"{order}I", raw_kind)
        try:
            if raw_kind == PCAPNG_SECTION:
                interfaces = []
            elif kind == INTERFACE:
                link_type, snap_length = struct.unpack_from(f"{order}H2xI", body)
                interfaces.append((link_type, snap_length))
            elif kind == SIMPLE_PACKET or kind in PACKET_FIELDS:
                yield unpack_packet(order, kind, body, interfaces)
        except IndexError:
            raise CaptureError(f"is damaged: block {number} names an unknown interface") from None
        except struct.error:
            raise CaptureError(f"is damaged: block {number} is too short for its data") from None


def read_stream(stream: io.BufferedIOBase) -> Iterator[Packet]:
    magic = stream.read(4)
    if not magic:
        raise CaptureError("is empty")
    for order in "<>":
        for number, record_size in PCAP_MAGICS.items():
            if struct.pack(f"{order}I", number).startswith(magic):
                return read_pcap(stream, order, record_size)
    if PCAPNG_SECTION.startswith(magic):
        return read_pcapng(stream)
    if magic in PACKED_FORMATS:
        raise CaptureError(f"is packed with {PACKED_FORMATS[magic]}; unpack it first")
    raise CaptureError("is not a pcap or pcapng capture")


def read(path: Path) -> Iterator[Packet]:
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            yield from read_stream(gzip.GzipFile(fileobj=file) if zipped else file)
    except FileNotFoundError:
        raise CaptureError("is missing: there is no such file") from None
    except EOFError:
        raise CaptureError("is truncated: its compressed data ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise CaptureError(f"is damaged: {error}") from None
    except OSError as error:
        raise CaptureError(f"cannot be read: {error.strerror}") from None


def count_of(number: int) -> str:
    return f"{number:,} packet{'' if number == 1 else 's'}"


def unfit(packet: Packet, longest: int) -> str:
    """Why a link cannot carry the packet, or nothing."""
    if packet.link_type != ETHERNET:
        return f"not Ethernet but {describe_link_type(packet.link_type)}"
    if len(packet.frame) < SHORTEST_FRAME:
        return "shorter than an Ethernet header"
    if len(packet.frame) > longest:
        return f"longer than {longest:,} bytes, as offloads make them"
    return ""


def select(path: Path, longest: int = LONGEST_FRAME,
           say: Callable[[str], object] = print) -> Iterator[bytes]:
    """The frames that can be replayed. Afterwards it says what it has left out."""
    left_out: Counter[str] = Counter()
    taken = snapped = 0
    for packet in read(path):
        if reason := unfit(packet, longest):
            left_out[reason] += 1
        else:
            taken += 1
            snapped += packet.snapped
            yield packet.frame
    if not taken and not left_out:
        raise CaptureError("holds no packets")
    if not taken:
        raise CaptureError(f"cannot be replayed: its packets are {', or '.join(left_out)}")
    for reason, number in left_out.items():
        say(f"Leaving out {count_of(number)}: {reason}")
    if snapped:
        say(f"The capture cut {count_of(snapped)} short; the bytes that it kept are replayed")


def write_to(file: BinaryIO, frames: Iterable[bytes]) -> None:
    file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, ETHERNET))
    for frame in frames:
        file.write(struct.pack("<8xII", len(frame), len(frame)) + frame)


def write(path: Path, frames: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        write_to(file, frames)


def main() -> None:
    # The reader may have had enough.
    for number in signal.SIGPIPE, signal.SIGINT:
        signal.signal(number, signal.SIG_DFL)
    usage = "usage: tack-read-capture LONGEST_FRAME FILE"
    if sys.argv[1:] in (["-h"], ["--help"]):
        print(usage)
        return
    if len(sys.argv) != 3 or not sys.argv[1].isdecimal():
        sys.exit(usage)
    name = sys.argv[2]
    frames = select(Path("/dev/stdin" if name == "-" else name), int(sys.argv[1]),
                    lambda note: print(f"tack-bench: {name}: {note}", file=sys.stderr))
    try:
        write_to(sys.stdout.buffer, frames)
    except CaptureError as error:
        sys.exit(f"tack-bench: {name} {error}")


if __name__ == "__main__":
    main()
