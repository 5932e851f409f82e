# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The kernel's ping and TCP across tack-tap, each tap in a network namespace of its own."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from link.ends import Programs, finish
from link.test_tcp import forward_with_offloads
from shm.member import needs_root, unshared
from support.harness import BUILD, TIMEOUT, wait_for
from support.manual import block

pytestmark = [needs_root, pytest.mark.skipif(not os.path.exists("/dev/net/tun"), reason="no tun")]

TAP = BUILD / "app/tack-tap"
BYTES = 32 << 20
SERVER = """
import hashlib, socket, sys
with socket.create_server(("::", 5000), family=socket.AF_INET6, dualstack_ipv6=True) as listener:
    print("ready", flush=True)
    print(hashlib.file_digest(listener.accept()[0].makefile("rb"), "md5").hexdigest())
"""
CLIENT = f"""
import hashlib, random, socket, sys
data = random.randbytes({BYTES})
socket.create_connection((sys.argv[1], 5000)).sendall(data)
print(hashlib.md5(data).hexdigest())
"""
FLOOD = """
import socket, sys
udp = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(int(sys.argv[2])):
    udp.sendto(bytes(int(sys.argv[3])), (sys.argv[1], 9))
"""
LINK_DEPTH = 2048


@pytest.fixture
def programs(short_folder):
    with Programs(short_folder) as programs:
        yield programs


class Host:
    def __init__(self, programs, number, link=None):
        self.programs = programs
        self.addresses = [f"198.18.0.{number}", f"2001:db8::{number}"]
        self.tap = programs.start(*unshared("--net"), TAP, link or programs.link, "tap0")
        self.tap.expect("tap0: the link is")
        self.inside = ["nsenter", f"--net=/proc/{self.tap.process.pid}/ns/net"]
        self.run("ip", "address", "add", f"{self.addresses[0]}/24", "dev", "tap0")
        self.run("ip", "address", "add", f"{self.addresses[1]}/64", "dev", "tap0", "nodad")
        self.run("ip", "link", "set", "tap0", "up")

    def run(self, *command):
        return subprocess.check_output([*self.inside, *command], text=True, timeout=2 * TIMEOUT)

    def device(self):
        return json.loads(self.run("ip", "-j", "-s", "link", "show", "tap0"))[0]

    def ping(self, other):
        self.run("ping", "-c1", "-i0.1", f"-w{TIMEOUT}", "-s1400", other.addresses[0])

    def send_to(self, other, ipv6=False):
        """Returns the mean length of the packets that left this tap, and that reached the other."""
        def totals():
            return self.device()["stats64"]["tx"], other.device()["stats64"]["rx"]

        before = totals()
        server = self.programs.start(*other.inside, "/usr/bin/python3", "-c", SERVER)
        server.expect("ready")
        server.expect(self.run("/usr/bin/python3", "-c", CLIENT, other.addresses[ipv6]))
        return [(new["bytes"] - old["bytes"]) / (new["packets"] - old["packets"])
                for old, new in zip(before, totals())]


def test_two_taps_join_two_namespaces_and_pass_tcp_uncut(programs):
    one, two = Host(programs, 1), Host(programs, 2)
    for sender, receiver, ipv6 in (one, two, False), (two, one, True):
        sender.ping(receiver)
        assert min(sender.send_to(receiver, ipv6)) > 3000
    assert re.search(r" 0 bad ones, and 0 that the peer", finish(two.tap))
    wait_for(lambda: "NO-CARRIER" in one.device()["flags"], "the carrier to go")
    Host(programs, 3).ping(one)


def test_tcp_is_cut_and_summed_for_a_port_that_takes_no_offloads(programs, testpmd):
    links = [programs.folder / name for name in ("left", "right")]
    one, two = (Host(programs, n + 1, link) for n, link in enumerate(links))
    testpmd(*(f"net_tack{n},link={link}" for n, link in enumerate(links))).run("start")
    one.ping(two)
    for sender, receiver, ipv6 in (one, two, False), (two, one, True):
        sent, received = sender.send_to(receiver, ipv6)
        assert received <= 1514 < sent
        assert re.search(r"TcpInCsumErrors +0 ", receiver.run("nstat", "-asz", "TcpInCsumErrors"))


@pytest.mark.full
def test_tcp_passes_uncut_through_a_port_with_lro_and_tso(programs, testpmd):
    links = [programs.folder / name for name in ("left", "right")]
    one, two = (Host(programs, n + 1, link) for n, link in enumerate(links))
    forward_with_offloads(testpmd(*(f"net_tack{n},link={link}" for n, link in enumerate(links)),
                                  args=["--max-lro-pkt-size=65535"]), [0, 1])
    one.ping(two)
    for sender, receiver, ipv6 in (one, two, False), (two, one, True):
        assert min(sender.send_to(receiver, ipv6)) > 3000


def test_an_idle_tap_sleeps(programs):
    """It goes to sleep of its own accord at each tick, which one that polls never does."""
    one, two = Host(programs, 1), Host(programs, 2)
    one.ping(two)
    status = Path(f"/proc/{one.tap.process.pid}/status")

    def sleeps():
        return int(re.search(r"(?m)^voluntary_ctxt_switches:\s*(\d+)", status.read_text())[1])

    before = sleeps()
    wait_for(lambda: sleeps() >= before + 3, "it to sleep")


def test_it_tells_of_long_frames_and_ends_with_its_device_though_the_link_is_full(programs):
    one, two = Host(programs, 1), Host(programs, 2)
    one.ping(two)
    two.tap.process.send_signal(signal.SIGSTOP)
    one.run("ip", "link", "set", "tap0", "mtu", "20000")

    def flood(count, size):
        one.run("/usr/bin/python3", "-c", FLOOD, two.addresses[0], str(count), str(size))
        return one.device()["stats64"]["tx"]["packets"]

    flood(1, 15000)
    one.tap.expect("its MTU is at most 9600")
    wait_for(lambda: flood(900, 10) > LINK_DEPTH, "the link to fill")
    one.run("ip", "link", "delete", "tap0")
    assert one.tap.process.wait(TIMEOUT) == 1 and "it has been removed" in one.tap.output()


@pytest.mark.parametrize("name, said", [("lo", "has that name already"), ("a/b", "no slash"),
                                        ("x" * 16, "1 to 15 bytes")])
def test_a_wrong_interface_gets_one_line_and_leaves_nothing(short_folder, name, said):
    done = subprocess.run([*unshared("--net"), TAP, short_folder / "link", name], text=True,
                          capture_output=True, timeout=TIMEOUT)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and said in done.stderr
    assert not list(short_folder.iterdir())


def test_the_manuals_two_namespaces(short_folder):
    (short_folder / "build").symlink_to(BUILD)
    script = "mount -t tmpfs tmpfs /run\n" + block("doc/without-dpdk.md", "ip netns add")
    assert " 3 received" in subprocess.check_output(
        [*unshared("--mount", "--net", "--pid", "--kill-child"), "bash", "-ec", script],
        cwd=short_folder, text=True, timeout=TIMEOUT)
