# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""cxsim itself: the launcher, plain verbs on it, and DPDK's own mlx5 driver as the judge."""

import contextlib
import errno
import os
import random
import re
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt
from scapy.layers.l2 import Dot1Q, Ether
from scapy.utils import wrpcap

from cxsim import verbs
from cxsim.machine import CXSIM, Machine, cxsim, upstream
from cxsim.verbs import (DROP, EMPW, NOP, SEND, SUCCESS, TSO, ether, inline_segment, ipv4, ipv6,
                         ports, tag)
from support.captures import CAPTURES, capture_file, frames_in
from support.harness import TIMEOUT, TOP, wait_for

L2 = Ether(src="02:00:00:00:55:00", dst="02:00:00:00:55:01")
V4 = IP(src="192.0.2.1", dst="198.51.100.2")
V6 = IPv6(src="2001:db8::1", dst="2001:db8::2")
FRAME = bytes(L2 / V4 / UDP(sport=1, dport=2) / bytes(range(22)))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def shell(machine, tmp_path):
    """Starts a verbs-shell on a function. The first starts cxsim, and the others join it."""
    with contextlib.ExitStack() as stack:
        def start(function, *options):
            wrapper = machine.joiner() if machine.control.exists() else machine.wrapper(*options)
            started = verbs.Shell(wrapper, function, tmp_path / "messages")
            stack.callback(started.close)
            return started
        yield start


@pytest.fixture
def pair(shell):
    return shell(0), shell(1)


def in_temporary(folder):
    return {**os.environ, "TMPDIR": str(folder)}


# The launcher.


@pytest.mark.parametrize("command, status", [
    (["true"], 0), (["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -TERM $$"], -signal.SIGTERM),
    (["/no/such/program"], 127), (["/"], 126),
])
def test_status_is_passed_on_and_nothing_is_left(machine, tmp_path, command, status):
    done = subprocess.run([*machine.wrapper(), *command], env=in_temporary(tmp_path))
    assert done.returncode == status
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number, status", [(signal.SIGINT, 3), (signal.SIGKILL, -signal.SIGKILL)])
def test_signals_reach_the_command(machine, tmp_path, number, status):
    script = ("import signal, sys; signal.signal(signal.SIGINT, lambda *_: sys.exit(3));"
              "print(flush=True)\nwhile True: __import__('time').sleep(0.05)")
    with subprocess.Popen([*machine.wrapper(), sys.executable, "-c", script],
                          stdout=subprocess.PIPE, env=in_temporary(tmp_path)) as process:
        process.stdout.readline()
        process.send_signal(number)
        process.communicate(timeout=TIMEOUT)  # returns only when the command has gone too
    assert process.returncode == status
    wait_for(lambda: not list(tmp_path.iterdir()), "the tree to go")


@pytest.mark.parametrize("arguments, complaint", [
    ("", "give a command"),
    ("--fast -- true", "--fast"),
    ("--batch 0 -- true", "--batch: '0' is not a number from 1 to 256"),
    ("--batch 1.5 -- true", "whole number"),
    ("--time-scale nan -- true", "--time-scale"),
    ("--functions 3 -- true", "pairs"),
    ("--nodes 0,0,1 -- true", "each of the 2"),
    ("--link-down 2 -- true", "from 0 to 1"),
    ("--tx-error 0:1:0 -- true", "from 1 to 255"),
    ("--control /dev/null --counters", "not a control file"),
    ("--control /dev/null -- true", "File exists"),
    (f"-- {CXSIM} --no-empw", "--no-empw cannot change"),
])
def test_bad_options_get_one_line(arguments, complaint):
    done = cxsim(*arguments.split())
    assert done.returncode == 125
    assert complaint in done.stderr and done.stderr.count("\n") == 1


def test_every_option_and_counter_is_in_the_manual():
    manual = (TOP / "doc/cxsim.md").read_text()
    names = re.findall(r"(?m)^  (--[\w-]+)", cxsim("--help").stdout)
    names += re.findall(r"mlx5_0 (\w+)", cxsim("--counters", "--", "true").stderr)
    assert len(names) > 60
    assert [name for name in names if f"`{name}" not in manual] == []


def test_works_for_anyone_from_an_awkward_folder():
    nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="a b:c", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        for file in CXSIM, CXSIM.with_name("libcxsim.so"), verbs.SHELL:
            shutil.copy(file, folder)
        done = subprocess.run(["./cxsim", "--counters", "./verbs-shell", "mlx5_0"], cwd=folder,
                              input=f"send 0 0 0 x{FRAME.hex()}\nsent\n", text=True,
                              capture_output=True, **nobody,
                              env={**in_temporary(folder), "ASAN_OPTIONS": "detect_leaks=0"})
    assert done.returncode == 0 and "mlx5_0 tx_packets 1\n" in done.stderr


def test_hwloc_and_sysfs_agree_on_the_nodes():
    script = """if True:
        import ctypes as c, os
        hwloc, topology, cpus, nic = c.CDLL("libhwloc.so.15"), c.c_void_p(), c.c_char_p(), None
        hwloc.hwloc_topology_init(c.byref(topology))
        hwloc.hwloc_topology_set_io_types_filter(topology, 0)
        assert hwloc.hwloc_topology_load(topology) == 0
        assert hwloc.hwloc_topology_export_xml(topology, b"/dev/stdout", c.c_ulong(0)) == 0
        for n in range(4):
            print("sysfs", open(f"/sys/class/infiniband/mlx5_{n}/device/numa_node").read())
        assert os.access("/sys/devices/system/node/node1/cpu1", os.F_OK)"""
    done = cxsim("--nodes=1,0,0,1", "--functions=4", "--", sys.executable, "-c", script)
    assert done.returncode == 0 and done.stderr == ""
    packages = done.stdout.split('type="Package"')[1:]
    assert [re.findall(r"mlx5_(\d)", package) for package in packages] == [["1", "2"], ["0", "3"]]
    assert re.findall(r"sysfs (\d)", done.stdout) == ["1", "0", "0", "1"]


# Plain verbs: frames and offloads.


def test_frames_cross_between_processes(pair):
    rng = random.Random(1)
    for sender, receiver in pair, pair[::-1]:
        receiver.listen()
        for length in [*range(14, 300), *range(300, 1518, 7), 1518]:
            frame = rng.randbytes(length)
            inline = verbs.SEND_INLINE if length <= 256 and length % 2 else 0
            assert sender.send(frame, inline) == SUCCESS
            assert receiver.receive().frame == frame
            receiver.post(count=1)


def test_only_cabled_functions_hear_each_other(machine, shell):
    other, sender, receiver = shell(1, "--functions=4"), shell(2), shell(3)
    other.listen()
    receiver.listen()
    sender.send(FRAME)
    assert receiver.receive().frame == FRAME
    assert machine.counters(1)["rx_packets"] == 0


def test_one_process_at_a_time_has_queues(machine, pair, shell):
    assert shell(1).greeting[0] == "EBUSY"
    assert "has queues here" in pair[0].log.read_text()
    pair[1].process.terminate()
    pair[1].process.wait()
    heir = shell(1)
    heir.listen()
    pair[0].send(FRAME)
    assert heir.receive().frame == FRAME


@pytest.mark.parametrize("l3", [V4, Dot1Q(vlan=5) / V4, V6, V6 / IPv6ExtHdrDestOpt(),
                                IP(src=V4.src, dst=V4.dst, options=[IPOption_NOP()] * 4)])
def test_checksums_are_filled_in_and_checked(pair, l3):
    sender, receiver = pair
    receiver.listen()
    for l4 in TCP, UDP:
        for size in 0, 1, 2, 3, 1001:
            good = L2 / l3 / l4() / random.Random(size).randbytes(size)
            bad = good.copy()
            bad[l4].chksum = 0x1234
            sender.send(bad)
            assert receiver.receive().checksums == verbs.L3_GOOD
            if IP in bad:
                bad[IP].chksum = 0x1234
                sender.send(bad)
                assert receiver.receive().checksums == 0
            padding = b"\x55" * 5
            sender.send(bytes(bad) + padding, verbs.SEND_CHECKSUM)
            got = receiver.receive()
            assert got.frame == bytes(good) + padding
            assert got.checksums == verbs.L3_GOOD | verbs.L4_GOOD


@pytest.mark.parametrize("l3", [V4, Dot1Q(vlan=5) / V6])
def test_tso_matches_scapy(pair, l3):
    def segment(index, flags, payload):
        packet = L2 / l3 / TCP(seq=(2**32 - 1500 + 1000 * index) % 2**32, flags=flags,
                               options=[("Timestamp", (1, 2))]) / payload
        if IP in packet:
            packet[IP].id = (0xfffe + index) & 0xffff
        return bytes(packet)

    sender, receiver = pair
    receiver.listen()
    payload = random.Random(1).randbytes(3333)
    whole = segment(0, "CAPF", payload)
    assert sender.send(whole, verbs.SEND_CHECKSUM, len(whole) - len(payload), 1000) == SUCCESS
    for index, flags in enumerate(["CA", "A", "A", "APF"]):
        assert receiver.receive().frame == segment(index, flags, payload[1000 * index:][:1000])


def test_vlan_is_inserted_and_stripped(pair):
    sender, receiver = pair
    receiver.listen()
    tagged = L2 / Dot1Q(prio=5, vlan=77) / Ether(FRAME)[IP]
    sender.raw(sender.wqe(SEND, inline_segment(FRAME), inline=1 << 31 | 5 << 13 | 77))
    assert receiver.receive().frame == bytes(tagged)
    receiver.do("strip", 0)
    sender.raw(sender.wqe(SEND, inline_segment(bytes(tagged)), index=2), block=2)
    got = receiver.receive()
    assert (got.frame, got.vlan) == (FRAME, 5 << 13 | 77)


def test_a_mixed_wqe_may_cross_the_end_of_the_ring(machine, pair):
    sender, receiver = pair
    receiver.listen()
    last = sender.blocks - 1
    for block in range(last):
        sender.raw(sender.wqe(NOP, index=block, signal=False), block)
    machine.expect(0, nops=last)
    wqe = sender.wqe(EMPW, inline_segment(FRAME) + sender.pointer(len(FRAME), 36), index=last)
    sender.raw(wqe, last)
    assert [receiver.receive().frame for _ in range(2)] == [FRAME, FRAME]
    machine.expect(0, wrapped_wqes=1, empw_mixed_wqes=1, tx_cqes=1, violations=0)


# Plain verbs: steering.


def test_rules_priorities_tags_and_drops(machine, pair):
    sender, receiver = pair
    for queue in range(4):
        receiver.post(queue)
    for priority, queue, specs in [
        (9, 0, [ether(bytes.fromhex("020000005501"))]),
        (5, 1, [ether(), ipv4("198.51.100.0", "255.255.255.0"), tag(11)]),
        (2, 2, [ether(), ipv4(), ports("udp", 53), tag(0xffffff)]),
        (3, 3, [ether(vlan=7), tag(7)]),
        (3, 3, [ipv6(V6.dst), ports("tcp")]),
        (1, 2, [verbs.ipv4_source("203.0.113.9")]),
        (1, 3, [ipv4(tos=0x28), tag(5)]),
        (4, 1, [ether(kind=0x88b5)]),
        (0, 0, [ipv4(), ports("tcp", 23), DROP]),
    ]:
        assert receiver.rule(*specs, queue=queue, priority=priority) == "ok"
    elsewhere = IP(src=V4.src, dst="198.51.101.2")
    sender.send(L2 / V4 / TCP(dport=23))
    sender.send(Ether(src=L2.src, dst="02:00:00:00:55:02") / elsewhere / ICMP())
    for packet, queue, mark in [
        (elsewhere / ICMP(), 0, 0),
        (V4 / TCP(dport=53), 1, 11),
        (V4 / UDP(sport=1, dport=53), 2, 0xffffff),
        (IP(src=V4.src, dst=V4.dst, flags="MF") / UDP(dport=53), 1, 11),
        (Dot1Q(vlan=7, prio=3) / V4 / ICMP(), 3, 7),
        (Dot1Q(vlan=8) / V4 / ICMP(), 1, 11),
        (V6 / TCP(), 3, 0),
        (V6 / UDP(), 0, 0),
        (IP(src="203.0.113.9", dst=V4.dst), 2, 0),
        (IP(src=V4.src, dst=V4.dst, tos=0x28), 3, 5),
        (Dot1Q(type=0x88b5) / bytes(9), 1, 0),
    ]:
        sender.send(L2 / packet)
        got = receiver.receive()
        assert (got.queue, got.tag, got.frame) == (queue, mark, bytes(L2 / packet))
    machine.expect(1, rx_rule_drops=1, rx_no_rule=1)
    receiver.do("unrule")
    sender.send(L2 / V4 / TCP(dport=23))
    assert receiver.receive().queue == 1


def test_rules_have_the_kernels_quirks(pair):
    sender, receiver = pair
    for queue in range(3):
        receiver.post(queue)
    assert receiver.rule(ether(), priority=16) == "ENOMEM"
    assert receiver.rule(ipv4(ttl=1)) == "EOPNOTSUPP"
    assert receiver.rule(ether(), tag(1 << 24)) == "EINVAL"
    assert receiver.rule(ether(kind=0x86dd), ipv4()) == "EINVAL"
    assert receiver.rule(ether(), rss=(0, verbs.HASH_TCP | verbs.HASH_UDP, bytes(40))) == "EINVAL"
    # A multicast rule loses to any other, and rules that match alike each get a copy.
    assert receiver.rule(ether(b"\xff" * 6), queue=2) == "ok"
    assert receiver.rule(ether(), priority=15) == "ok"
    assert receiver.rule(ether(), priority=15, queue=1) == "ok"
    assert receiver.rule(ether(), DROP, priority=15) == "EEXIST"
    sender.send(b"\xff" * 6 + FRAME[6:])
    assert [receiver.receive().queue for _ in range(2)] == [0, 1]


def test_rss_gives_microsofts_published_hashes(pair):
    key = bytes.fromhex("6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73b"
                        "beac01fa")
    v4 = IP(src="66.9.149.187", dst="161.142.100.80")
    v6 = IPv6(src="3ffe:2501:200:1fff::7", dst="3ffe:2501:200:3::1")
    sender, receiver = pair
    for queue in range(4):
        receiver.post(queue)
    for packet, fields, expected in [
        (v4 / TCP(), verbs.HASH_IPV4, 0x323e8fc2),
        (v4 / TCP(), verbs.HASH_IPV4 | verbs.HASH_TCP, 0x51ccc178),
        (v4 / UDP(), verbs.HASH_IPV4 | verbs.HASH_UDP, 0x51ccc178),
        (v4 / UDP(), verbs.HASH_IPV4 | verbs.HASH_TCP, 0x323e8fc2),
        (v6 / TCP(), verbs.HASH_IPV6, 0x2cc18cd5),
        (v6 / TCP(), verbs.HASH_IPV6 | verbs.HASH_TCP, 0x40207d3d),
        (v6 / TCP(), verbs.HASH_IPV4, 0),
    ]:
        packet.sport, packet.dport = 2794, 1766
        assert receiver.rule(ether(), rss=(2, fields, key)) == "ok"
        sender.send(L2 / packet)
        got = receiver.receive()
        assert (got.hash, got.queue) == (expected, expected % 4)
        receiver.do("unrule")


def test_mangled_frames_arrive_whole(machine, pair):
    sender, receiver = pair
    receiver.listen()
    rng = random.Random(1)
    models = [bytes(L2 / l3 / TCP()) for l3 in (V4, Dot1Q() / V4, V6 / IPv6ExtHdrDestOpt())]
    for _ in range(1000):
        frame = bytearray(rng.choice(models)[:rng.randrange(14, 100)])
        frame[rng.randrange(12, len(frame))] = rng.randrange(256)
        sender.send(frame, verbs.SEND_CHECKSUM)
        got = receiver.receive().frame
        assert len(got) == len(frame) and sum(a != b for a, b in zip(got, frame)) <= 4
        receiver.post(count=1)


# Plain verbs: strictness.

MALFORMED, BAD_LENGTH, BAD_KEY = verbs.OPERATION_ERROR, verbs.LENGTH_ERROR, verbs.PROTECTION_ERROR


@pytest.mark.parametrize("options, make, status, message", [
    ("", lambda s: s.wqe(SEND, s.pointer(60), index=1), MALFORMED, "carries the index 1"),
    ("", lambda s: s.wqe(SEND, s.pointer(60), qpn=999), MALFORMED, "names QP 999"),
    ("", lambda s: s.wqe(SEND, segments=0), MALFORMED, "0 segments"),
    ("", lambda s: s.wqe(SEND, segments=1), MALFORMED, "Ethernet segment runs past"),
    ("", lambda s: s.wqe(SEND, s.pointer(60), segments=5), MALFORMED, "points inside"),
    ("", lambda s: s.wqe(0x08, s.pointer(60)), MALFORMED, "opcode 0x8"),
    ("", lambda s: s.wqe(SEND, inline_segment(bytes(20), 29)), MALFORMED, "run past its end"),
    ("", lambda s: s.wqe(SEND, s.pointer(60), checksums=0xb0), MALFORMED, "tunnel"),
    ("", lambda s: s.wqe(EMPW), MALFORMED, "no packet"),
    ("", lambda s: s.wqe(EMPW, s.pointer(60), inline=1 << 31), MALFORMED, "VLAN"),
    ("", lambda s: s.wqe(TSO, s.pointer(60)), MALFORMED, "MSS of 0"),
    ("", lambda s: s.wqe(TSO, bytes(32), mss=9, inline=34 << 16), MALFORMED, "exactly the headers"),
    ("--no-empw", lambda s: s.wqe(EMPW, s.pointer(60)), MALFORMED, "does not offer"),
    ("--min-inline", lambda s: s.wqe(SEND, s.pointer(60)), MALFORMED, "needs 18"),
    ("", lambda s: s.wqe(SEND, s.pointer(0)), BAD_LENGTH, "length 0"),
    ("", lambda s: s.wqe(SEND, s.pointer(13)), BAD_LENGTH, "only 13 bytes"),
    ("", lambda s: s.wqe(SEND, s.pointer(20000)), BAD_LENGTH, "more than"),
    ("", lambda s: s.wqe(SEND, s.pointer(60, key=s.key + 1)), BAD_KEY, "not registered"),
    ("", lambda s: s.wqe(SEND, s.pointer(60, -1)), BAD_KEY, "does not cover"),
    ("--sink", lambda s: s.wqe(EMPW, s.pointer(60, s.size - 59)), BAD_KEY, "does not cover"),
])
def test_a_bad_wqe_fails_with_a_message(machine, shell, options, make, status, message):
    sender = shell(0, *options.split())
    sender.raw(make(sender))
    assert sender.ask("sent") == status
    assert re.fullmatch(f"cxsim: mlx5_0: violation: QP .*{message}.*\n", sender.log.read_text())
    machine.expect(0, violations=1, tx_packets=0)
    sender.restart()
    assert sender.send(FRAME) == SUCCESS


def test_overruns(shell):
    sender = shell(0)
    sender.raw(sender.wqe(NOP), record=sender.blocks + 1)
    assert sender.ask("sent") == MALFORMED
    sender.restart()
    sender.raw(b"".join(sender.wqe(NOP, index=i) for i in range(9)))
    assert sender.ask("event") == verbs.CQ_ERROR
    assert re.findall(r"(\w+) \d+: overrun", sender.log.read_text()) == ["QP", "CQ"]
    sender.do("destroy", verbs.QP)
    sender.do("destroy", verbs.CQ)


def test_life_cycles_are_enforced(machine, shell):
    sender = shell(0)
    assert [sender.ask("destroy", which) for which in (verbs.CQ, verbs.PD)] == ["EBUSY"] * 2
    sender.do("move", verbs.RESET)
    assert sender.ask("move", verbs.RTS) == "EINVAL"
    sender.restart()
    sender.do("destroy", verbs.MR)
    sender.raw(sender.wqe(SEND, sender.pointer(60)))
    assert sender.ask("sent") == BAD_KEY
    leaver = shell(1)
    leaver.process.stdin.close()
    machine.expect(1, leaked_objects=9)
    leaver.process.stdin = None


def test_bad_receive_buffers(pair):
    sender, receiver = pair
    receiver.listen(count=1, size=len(FRAME) - 1)
    receiver.post(count=1, size=len(FRAME))
    receiver.post(count=2, key=receiver.key + 1)
    for _ in range(3):
        sender.send(FRAME)
    statuses = [receiver.receive().status for _ in range(4)]
    assert statuses == [BAD_LENGTH, SUCCESS, BAD_KEY, verbs.FLUSHED]


@pytest.mark.parametrize("option, error, call", [
    ("--no-net-raw", "EPERM", "ibv_create_qp_ex"),
    ("--infiniband=0", "EOPNOTSUPP", "ibv_create_qp_ex"),
    ("--memlock=65536", "ENOMEM", "ibv_reg_mr"),
    ("--remove=0", None, "context"),
])
def test_unfit_machines(shell, option, error, call):
    greeting = shell(0, option).greeting
    assert error in (None, greeting[0]) and call in " ".join(map(str, greeting))


# Plain verbs: cables, faults and events.


def test_the_cable_waits_or_drops(machine, pair):
    sender, receiver = pair
    receiver.listen(count=1)
    for n in range(3):
        sender.send(FRAME + bytes(n))
    receiver.post(count=2)
    assert [len(receiver.receive().frame) for _ in range(3)] == [64, 65, 66]
    machine.change("--lossy")
    sender.send(FRAME)
    sender.send(FRAME)
    path = "/sys/class/infiniband/mlx5_1/ports/1/hw_counters/out_of_buffer"
    wait_for(lambda: cxsim(*machine.joiner()[1:], "cat", path).stdout == "2\n", "out_of_buffer")
    receiver.post()
    machine.change("--drop-every=2", "--pad")
    for n in range(4):
        sender.send(FRAME[:20] + bytes([n]))
    assert [receiver.receive().frame[20:] for _ in "13"] == [bytes([n] + [0] * 39) for n in (1, 3)]


def test_a_full_cable_or_a_stall_holds_the_sender(machine, pair):
    sender, receiver = pair
    receiver.listen(count=1)
    machine.change("--cable-kib=1", "--stall=0")
    sender.raw(b"".join(sender.wqe(SEND, sender.pointer(1500), index=i) for i in range(4)))
    machine.expect(0, doorbells=1, tx_cqes=0)
    machine.change("--resume=0")
    receiver.receive()
    machine.expect(0, tx_cqes=2)
    receiver.post(count=3)
    machine.expect(0, tx_cqes=4)


def test_injected_errors(machine, pair):
    sender, receiver = pair
    receiver.listen()
    machine.change("--tx-error=0:2", "--rx-error=mlx5_1:1:1:2")
    assert [sender.send(FRAME) for _ in range(4)] == [SUCCESS, SUCCESS, BAD_KEY, verbs.FLUSHED]
    sender.restart()
    assert [sender.send(FRAME) for _ in range(4)] == [SUCCESS] * 4
    assert [receiver.receive().status for _ in range(6)] == [0, BAD_LENGTH, 0, BAD_LENGTH, 0, 0]
    assert sender.log.read_text() == ""


def test_link_changes(machine, pair):
    sender, receiver = pair
    receiver.listen()
    machine.change("--link-down=1")
    assert [end.ask("event") for end in pair] == [verbs.PORT_ERROR] * 2
    assert sender.send(bytes(60)) == SUCCESS
    machine.change("--link-up=0", "--link-down=0", "--link-up=0")
    assert receiver.ask("event") == verbs.PORT_ACTIVE
    sender.send(FRAME)
    assert receiver.receive().frame == FRAME
    machine.expect(0, tx_link_down=1)


def test_removal(machine, pair):
    sender, receiver = pair
    machine.change("--remove=0:1")
    assert sender.send(FRAME) == SUCCESS
    sender.do("send", 0, 0, 0, data=FRAME)
    assert [sender.ask("event") for _ in range(3)] == [verbs.DEVICE_FATAL] * 2 + ["EIO"]
    assert sender.ask("move", verbs.RESET) == "EIO"
    assert receiver.ask("event") == verbs.PORT_ERROR
    machine.expect(0, tx_packets=1, leaked_objects=0)


def test_an_armed_cq_gives_one_event(machine, pair):
    sender, receiver = pair
    receiver.listen()
    for events in range(1, 7):
        receiver.do("notify", 0)
        sender.send(FRAME)
        sender.send(FRAME)
        receiver.do("notify", 1)
        receiver.receive()
        receiver.receive()
        assert machine.counters(1)["cq_events"] == events


def test_mtu_is_enforced_at_both_ends(machine, pair):
    def set_mtu(function, mtu):
        request = struct.pack("16si20x", b"cxsim%d" % function, mtu)
        script = ("import fcntl, socket\ntry: fcntl.ioctl(socket.socket(socket.AF_UNIX), 0x8922,"
                  f"{request})\nexcept OSError as error: exit(error.errno)")
        return cxsim(*machine.joiner()[1:], sys.executable, "-c", script).returncode

    sender, receiver = pair
    receiver.listen()
    assert set_mtu(0, 9979) == errno.EINVAL
    sender.send(bytes(1519))
    assert set_mtu(0, 2000) == 0
    sender.send(bytes(1519))
    machine.expect(1, rx_oversize=1)
    assert set_mtu(1, 2000) == 0
    sender.send(bytes(2018))
    assert len(receiver.receive().frame) == 2018
    machine.expect(0, tx_oversize=1)


# The cost model. Load can only make it slower, so the times here are lower bounds.


def test_costs_follow_the_formulas(machine, shell):
    sender = shell(0, "--time-scale=1e5", "--pcie-gbps=8", "--wire-gbps=1", "--reads=5")
    start = time.monotonic()
    sender.raw(sender.wqe(EMPW, sender.pointer(600) + inline_segment(bytes(76))))
    assert sender.ask("sent") == SUCCESS
    wire = 8 * (600 + 76 + 2 * 24)
    assert time.monotonic() - start >= (wire + 2 * 500) * 1e5 / 1e9
    machine.expect(0, wire_busy_ns=wire, pcie_busy_ns=128 + 600 + 70, reads_busy_ns=225)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="modelled only on x86-64")
def test_the_sender_pays_the_cpu_cost(machine, shell):
    sender = shell(0, "--time-scale=1e4", "--cpu-packet-ns=3000", "--cpu-copy-ns=640")
    sender.raw(sender.wqe(NOP))
    assert sender.ask("sent") == SUCCESS
    start = time.monotonic()
    sender.raw(sender.wqe(EMPW, sender.pointer(600) + inline_segment(bytes(76)), index=1), block=1)
    assert time.monotonic() - start >= 6760 * 1e4 / 1e9
    machine.expect(0, cpu_busy_ns=6760, tx_packets=2)


# DPDK's own driver.


def forward(testpmd, machine, source, size, **choices):
    """Sends a capture through mlx5_0 and mlx5_1; returns what came out, and both ends' counters."""
    copy = machine.control.with_name("copy.pcap")
    pmd = testpmd(f"net_pcap0,rx_pcap={source},tx_pcap={copy}",
                  wrapper=machine.wrapper(*choices.get("options", [])),
                  eal=upstream(0, 1, devargs=choices.get("devargs", "")),
                  args=["--port-topology=chained", "--portlist=2,0,1", "--disable-device-start",
                        *choices.get("args", [])])
    pmd.run("set fwd io retry", "set burst tx delay 100 retry 100000", *choices.get("before", []),
            "port start all", *choices.get("after", []), "start")
    wait_for(lambda: copy.stat().st_size >= size, "the copy")
    pmd.run("stop")
    counters = machine.counters(0), machine.counters(1)
    pmd.quit()
    assert "cxsim:" not in pmd.output()
    return frames_in(copy), *counters


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("options, devargs, proofs", [
    ([], "", "empw_pointer rx_minis"),
    ([], "txqs_min_inline=0,txq_inline_mpw=256", "empw_mixed_wqes rx_minis"),
    (["--wrap"], "txqs_min_inline=0,txq_inline_mpw=900,rx_vec_en=0", "empw_inline rx_minis"),
    (["--no-empw", "--batch=3"], "", "send_pointer rx_minis"),
    ([], "txq_mpw_en=0,txqs_min_inline=0,rxq_cqe_comp_en=0", "send_inline rx_full"),
    (["--min-inline"], "", "send_both rx_minis"),
])
def test_upstream_forwards_captures_unchanged(testpmd, machine, capture, options, devargs, proofs):
    source = capture_file(capture)
    frames, sender, receiver = forward(testpmd, machine, source, source.stat().st_size,
                                       options=options, devargs=devargs)
    assert frames == frames_in(source)
    tx_proof, rx_proof = proofs.split()
    assert sender[tx_proof] > 0 and receiver[rx_proof] > 0


def test_upstream_segments_through_chains(testpmd, machine, tmp_path):
    def packet(index, payload):
        return L2 / IP(src=V4.src, dst=V4.dst, id=index) / TCP(seq=700 * index, flags="A") / payload

    source, payload = tmp_path / "source.pcap", random.Random(1).randbytes(1400)
    wrpcap(str(source), [packet(0, payload)])
    frames, sender, _ = forward(
        testpmd, machine, source, source.stat().st_size + 16 + 54, args=["--mbuf-size=640"],
        before=["port config 0 tx_offload multi_segs on", "port config 0 rx_offload scatter on",
                "port config 1 rx_offload scatter on", "set fwd csum", "csum set ip hw 0",
                "csum set tcp hw 0", "tso set 700 0", "csum mac-swap off 0", "csum mac-swap off 2"])
    assert frames == [bytes(packet(0, payload[:700])), bytes(packet(1, payload[700:]))]
    assert sender["tso_wqes"] == 1


def test_upstream_reads_types_marks_and_tags(testpmd, machine):
    pmd = testpmd(wrapper=machine.wrapper(), eal=upstream(1),
                  args=["--enable-rx-cksum", "--enable-hw-vlan-strip", "--forward-mode=rxonly"])
    assert "created" in pmd.run("flow create 0 ingress pattern eth / ipv4 / udp dst is 7 / end"
                                " actions mark id 42 / queue index 0 / end")
    pmd.run("set verbose 1", "start")
    with contextlib.closing(verbs.Shell(machine.joiner(), 0, pmd.log.with_name("log"))) as sender:
        for packet, present, absent in [
            (V4 / UDP(dport=7), "ID=0x2a|L3_IPV4_EXT_UNKNOWN L4_UDP|L4_CKSUM_GOOD", "VLAN"),
            (Dot1Q(vlan=9) / V6 / TCP(flags="A"), "tci=0x9|L3_IPV6_EXT_UNKNOWN L4_TCP", "FDIR"),
            (V4 / TCP(chksum=1, flags="A") / b"data", "L4_TCP|IP_CKSUM_GOOD", "L4_CKSUM_GOOD"),
            (IP(src=V4.src, dst=V4.dst, frag=3, chksum=1), "L4_FRAG", "CKSUM_GOOD"),
        ]:
            sender.send(L2 / packet)
            shown = pmd.expect("ol_flags") + pmd.expect("\n")
            assert all(text in shown for text in present.split("|")) and absent not in shown


def test_upstream_sees_link_and_privileges(testpmd, machine):
    pmd = testpmd(wrapper=machine.wrapper("--no-net-admin"), eal=upstream(0))
    assert "Link speed: 100 Gbps" in pmd.run("show port info 0")
    assert "fail" in pmd.run("set link-down port 0")
    machine.change("--link-down=1")
    pmd.expect("link state change event")
    assert not pmd.link_is_up(0)
    machine.change("--remove=0")
    pmd.expect("device removal event")


def test_upstream_loops_past_the_index_wrap_on_two_nodes(testpmd, machine):
    pmd = testpmd(wrapper=machine.wrapper("--functions=4"), eal=upstream(0, 1, 2, 3),
                  args=["--rxd=256", "--txd=256", "--burst=64"])
    assert "Connect to socket: 1" in pmd.run("show port info 3")
    pmd.run("start tx_first 2")
    wait_for(lambda: all(machine.counters(n)["rx_packets"] > 140000 for n in range(4)), "two laps")
    pmd.run("stop")
    assert pmd.xstats(3)["rx_phy_packets"] > 140000
    assert "cxsim:" not in pmd.output()


def test_upstream_recovers_from_tx_errors(testpmd, machine):
    pmd = testpmd(wrapper=machine.wrapper("--tx-error=0:1000:4:3"),
                  eal=[*upstream(0), "--log-level=pmd.net.mlx5:info"],
                  args=["--forward-mode=txonly"])
    pmd.run("start")
    wait_for(lambda: machine.counters(0)["tx_packets"] > 10000, "packets after the errors")
    pmd.run("stop")
    for dump in set(re.findall(r"debug dump in file (\S+)", pmd.output())):
        os.remove(dump)  # the driver cannot be told not to write these
    machine.expect(0, tx_errors=3, violations=0)


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_runs_under_callgrind(tmp_path):
    if b"__asan_init" in verbs.SHELL.read_bytes():
        pytest.skip("valgrind cannot run a sanitized program")
    done = cxsim("--counters", "valgrind", "--tool=callgrind", verbs.SHELL, "mlx5_0", cwd=tmp_path,
                 input=f"send 0 0 0 x{FRAME.hex()}\nsent\n")
    assert done.returncode == 0 and "mlx5_0 tx_packets 1\n" in done.stderr
