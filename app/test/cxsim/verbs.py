# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Types at verbs-shell, and packs the structures that it passes on."""

import select
import socket
import struct
import subprocess
from collections import namedtuple

from support.harness import BUILD, TIMEOUT

SHELL = BUILD / "app/test/cxsim/verbs-shell"

# From <infiniband/verbs.h>.
SUCCESS, LENGTH_ERROR, OPERATION_ERROR, PROTECTION_ERROR, FLUSHED = 0, 1, 2, 4, 5
SEND_INLINE, SEND_CHECKSUM = 8, 16
RESET, INIT, RTR, RTS = range(4)
CQ_ERROR, DEVICE_FATAL, PORT_ACTIVE, PORT_ERROR = 0, 8, 9, 10
HASH_IPV4, HASH_IPV6, HASH_TCP, HASH_UDP = 0x03, 0x0c, 0x30, 0xc0
QP, CQ, MR, PD = range(4)

L3_GOOD, L4_GOOD = 2, 4
NOP, SEND, TSO, EMPW = 0x00, 0x0a, 0x0e, 0x29

Received = namedtuple("Received", "status queue checksums tag vlan hash frame")


def spec(kind, value, mask, size):
    return struct.pack("IH", kind, size) + (value + mask).ljust(size - 6, b"\0")


def aligned_spec(kind, value, mask):
    return struct.pack("IHxx", kind, 8 + 2 * len(value)) + value + mask


def ether(dst=bytes(6), dst_mask=None, kind=0, vlan=0):
    """In each specification, a field that is zero matches anything."""
    dst_mask = dst_mask or (b"\xff" * 6 if any(dst) else dst)
    return spec(0x20, struct.pack("!6s6xHH", dst, kind, vlan),
                struct.pack("!6s6xHH", dst_mask, kind and 0xffff, vlan and 0xfff), 40)


def ipv4(dst="0.0.0.0", mask="0.0.0.0", tos=0, ttl=0):
    return aligned_spec(0x32, struct.pack("4x4sxBBx", socket.inet_aton(dst), tos, ttl),
                        struct.pack("4x4sxBBx", socket.inet_aton(mask), tos and 255, ttl and 255))


def ipv4_source(src):
    """The short form, which has only addresses."""
    return aligned_spec(0x30, socket.inet_aton(src) + bytes(4), b"\xff" * 4 + bytes(4))


def ipv6(dst):
    return aligned_spec(0x31, struct.pack("16x16s8x", socket.inet_pton(socket.AF_INET6, dst)),
                        struct.pack("16x16s8x", b"\xff" * 16))


def ports(protocol, dst=0):
    return spec({"tcp": 0x40, "udp": 0x41}[protocol], struct.pack("!H2x", dst),
                struct.pack("!H2x", dst and 0xffff), 16)


def tag(value):
    return struct.pack("IHxxI", 0x1000, 12, value)


DROP = struct.pack("IHxx", 0x1001, 8)


def inline_segment(data, length=None):
    segment = struct.pack("!I", 1 << 31 | (len(data) if length is None else length)) + data
    return segment + bytes(-len(segment) % 16)


class Shell:
    """One process on one function."""

    def __init__(self, wrapper, function, log):
        self.log = log
        with log.open("ab") as errors:
            self.process = subprocess.Popen([*wrapper, SHELL, f"mlx5_{function}"], text=True,
                                            stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                            stderr=errors)
        self.greeting = self.answer()
        if isinstance(self.greeting[0], int):
            self.qpn, self.blocks, self.key, self.address, self.size = self.greeting

    def close(self):
        self.process.kill()
        self.process.communicate()

    def answer(self):
        assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "no answer"
        return [int(word) if word.isdigit() else bytes.fromhex(word[1:]) if word[0] == "x" else word
                for word in self.process.stdout.readline().split()]

    def ask(self, *words, data=b""):
        print(*words, f"x{data.hex()}", file=self.process.stdin, flush=True)
        answer = self.answer()
        return answer[0] if len(answer) == 1 else answer

    def do(self, *words, data=b""):
        answer = self.ask(*words, data=data)
        assert answer == "ok", answer

    def send(self, frame, flags=0, header=0, mss=0):
        """Returns the completion's status."""
        self.do("send", flags, header, mss, data=bytes(frame))
        return self.ask("sent")

    def restart(self):
        for state in RESET, INIT, RTR, RTS:
            self.do("move", state)

    def post(self, queue=0, count=64, size=4096, key=None):
        self.do("post", queue, count, size, key or self.key)

    def receive(self):
        return Received(*self.ask("receive"))

    def rule(self, *specs, queue=0, priority=0, rss=(0, 0, bytes(40))):
        """rss is the table's size as a power of two, the fields and the key."""
        body = b"".join(specs)
        head = struct.pack("IIHHBBxxI", 0, 0, 20 + len(body), priority, len(specs), 1, 0)
        return self.ask("rule", queue, *rss[:2], data=rss[2] + head + body)

    def listen(self, **options):
        assert self.rule(ether()) == "ok"
        self.post(**options)

    def pointer(self, length, offset=0, key=None):
        """A data segment; offset 0 is the first byte of the command that carries it."""
        return struct.pack("!IIQ", length, key or self.key, self.address + offset)

    def wqe(self, opcode, body=b"", index=0, signal=True, **fields):
        """The fields are qpn, segments, checksums, mss and inline (the segment's last word)."""
        rest = struct.pack("!4xBxH4xI", fields.get("checksums", 0), fields.get("mss", 0),
                           fields.get("inline", 0)) + body if opcode != NOP else b""
        size = fields.get("qpn", self.qpn) << 8 | fields.get("segments", 1 + len(rest) // 16)
        wqe = struct.pack("!II3xB4x", index << 8 | opcode, size, 8 * signal) + rest
        return wqe + bytes(-len(wqe) % 64)

    def raw(self, wqes, block=0, record=None):
        self.do("raw", block, block + len(wqes) // 64 if record is None else record, data=wqes)
