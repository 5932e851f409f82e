# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The kernel's TCP between network namespaces, over links and through unmodified applications."""

import contextlib
import ctypes
import random
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cxsim.machine import Machine, upstream
from product.test_applications import CPUS, VSWITCHD, Switch, links
from support.harness import BUILD, DRIVER, TIMEOUT, Console, driver_environment, unique

CLONE_NEWNET = 0x40000000
MB = 10**6


@pytest.fixture(autouse=True)
def needs_taps():
    probe = ["unshare", "--net", "ip", "tuntap", "add", "mode", "tap"]
    if subprocess.run(probe, capture_output=True).returncode != 0:
        pytest.skip("cannot make a tap in a network namespace")


class Host:
    """The network namespace of a process."""

    def __init__(self, pid, address):
        self.pid, self.address = pid, address

    def socket(self):
        def make():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            made = thread.submit(make).result()
        made.settimeout(TIMEOUT)
        return made

    def checksum_errors(self):
        lines = Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()
        counts = dict(zip(" ".join(lines[::2]).split(), " ".join(lines[1::2]).split()))
        tcp = dict(zip(*(line.split() for line in lines if line.startswith("Tcp:"))))
        return int(counts["InHdrErrors"]) + int(tcp["InCsumErrors"])


class Bridge(Host):
    """One that holds only a tap, which a tap-bridge joins to a rail."""

    def __init__(self, console, address):
        console.expect("ready")
        super().__init__(console.process.pid, address)
        self.console = console

    def uncut_packets(self):
        """Ends it."""
        self.console.process.terminate()
        self.console.expect(", errors 0\n")
        return int(re.search(r"uncut (\d+)", self.console.output())[1])


@pytest.fixture
def bridge(tmp_path):
    def start(number, rail, receiving="offloads", wrapper=()):
        address = f"198.18.0.{number}"
        argv = ["unshare", "--net", *wrapper, BUILD / "app/test/bench/tap-bridge",
                f"--lcores=0@({','.join(map(str, CPUS))})", "--no-pci", "--no-huge", "-m", 256,
                "--no-shconf", "--no-telemetry", "-d", DRIVER, f"--vdev=net_tack0,{rail}", "--",
                address, receiving]
        console = Console(tmp_path / unique("bridge"), argv,
                          env=driver_environment(RUNTIME_DIRECTORY=str(tmp_path)))
        return Bridge(stack.enter_context(console), address)

    with contextlib.ExitStack() as stack:
        yield start


def assert_crosses(sender, receiver, size):
    """TCP would repair a wrong checksum, so the kernels must have seen none."""
    data = random.Random(size).randbytes(size)

    def send():
        with sender.socket() as out:
            out.connect(listener.getsockname())
            out.sendall(data)

    with receiver.socket() as listener, ThreadPoolExecutor(1) as thread:
        listener.bind((receiver.address, 0))
        listener.listen()
        sending = thread.submit(send)
        with listener.accept()[0] as connection:
            connection.settimeout(TIMEOUT)
            unchanged = connection.makefile("rb").read() == data
        sending.result()
    assert unchanged
    assert sender.checksum_errors() == receiver.checksum_errors() == 0


@pytest.mark.parametrize("receiving, devargs", [
    ("offloads", ""), ("plain", ""),
    *(pytest.param(receiving, devargs, marks=pytest.mark.full)
      for receiving in ("offloads", "plain") for devargs in (",inline=never,lend=1", ",rx_drop=1")),
])
def test_random_bytes_cross_unchanged(bridge, receiving, devargs):
    rail = links(1)[0] + devargs
    sender, receiver = bridge(1, rail), bridge(2, rail, receiving)
    assert_crosses(sender, receiver, 100 * MB)
    assert (receiver.uncut_packets() != 0) == (receiving == "offloads")


def forward_with_offloads(app, lro_ports):
    app.run("port stop all", "set fwd csum retry", "set burst tx delay 100 retry 1000000")
    for port in 0, 1:
        app.run(f"csum set ip hw {port}", f"csum set tcp hw {port}", f"csum set udp hw {port}",
                f"csum mac-swap off {port}", f"tso set 1448 {port}",
                f"port config {port} tx_offload multi_segs on")
    for port in lro_ports:
        app.run(f"port config {port} rx_offload tcp_lro on",
                f"port config {port} rx_offload scatter on")
    app.run("port start all", "start")


def assert_got_uncut(app, port):
    counts = app.xstats(port)
    assert counts["rx_good_bytes"] > 1514 * counts["rx_good_packets"]


with_and_without_exchange = pytest.mark.parametrize("devargs", ["", ",exchange=1,inline=exchanged"])


@pytest.mark.full
@with_and_without_exchange
def test_testpmd_passes_uncut_packets_on(testpmd, bridge, devargs):
    rails = [rail + devargs for rail in links(2)]
    app = testpmd(*(f"net_tack{n},{rail}" for n, rail in enumerate(rails)),
                  args=["--max-lro-pkt-size=65535"])
    forward_with_offloads(app, [0, 1])
    sender, receiver = bridge(1, rails[0]), bridge(2, rails[1], "plain")
    assert_crosses(sender, receiver, 20 * MB)
    assert_got_uncut(app, 0)
    assert_crosses(receiver, sender, 20 * MB)
    assert sender.uncut_packets() != 0


@pytest.mark.full
@pytest.mark.parametrize("mode", ["io", "csum"])
def test_testpmd_without_soft_offloads_gets_finished_frames(testpmd, bridge, mode):
    rails = links(2)
    app = testpmd(*(f"net_tack{n},{rail},soft_offloads=0" for n, rail in enumerate(rails)))
    app.run(f"set fwd {mode} retry", "set burst tx delay 100 retry 1000000", "csum mac-swap off 0",
            "csum mac-swap off 1", "start")
    sender, receiver = bridge(1, rails[0]), bridge(2, rails[1])
    assert_crosses(sender, receiver, 20 * MB)
    assert receiver.uncut_packets() == 0


@pytest.mark.full
@with_and_without_exchange
def test_testpmd_lets_dpdks_mlx5_cut_them(testpmd, bridge, tmp_path, devargs):
    machine, rail = Machine(tmp_path), links(1)[0] + devargs
    app = testpmd(f"net_tack0,{rail}", eal=["-d", DRIVER, *upstream(0)],
                  wrapper=machine.wrapper("--cable-kib=4096"), args=["--max-lro-pkt-size=65280"])
    forward_with_offloads(app, [1])
    sender, receiver = bridge(1, rail), bridge(2, "nic=mlx5_1", "plain", machine.joiner())
    assert_crosses(sender, receiver, 20 * MB)
    assert_got_uncut(app, 1)
    assert machine.counters(0)["violations"] == 0


@pytest.mark.full
@with_and_without_exchange
def test_open_vswitch_sends_uncut_packets(bridge, tmp_path, devargs):
    """The switch's own namespace is the other host, behind a veth."""
    if not VSWITCHD.exists():
        pytest.skip("needs openvswitch-switch-dpdk")
    with contextlib.ExitStack() as stack:
        switch = Switch(tmp_path, stack)
        switch.vsctl("set", "Open_vSwitch", ".", "other_config:userspace-tso-enable=true")
        host = Host(int(next(tmp_path.glob("*.pid")).read_text()), "198.18.0.1")
        subprocess.run(["nsenter", "--net", f"--target={host.pid}", "ip", "-batch", "-"],
                       input="link add host type veth peer name p2\n"
                       f"address add {host.address}/24 dev host\n"
                       "link set host up\nlink set p2 up\n", text=True, check=True)
        rail = links(1)[0] + devargs
        switch.vsctl("add-port", "br0", "p2", "--", "set", "Interface", "p2", "ofport_request=2")
        switch.join([rail])
        other = bridge(2, rail)
        switch.wait_for_links("up")
        assert_crosses(host, other, 20 * MB)
        assert_crosses(other, host, 20 * MB)
        assert other.uncut_packets() != 0
