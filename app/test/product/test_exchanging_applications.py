# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Unmodified applications that receive by buffer exchange, and send on a link or on a card.

A testpmd outside replays a file into the application's port 1, and records what leaves its port 0.
"""

import contextlib
import os
import re

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from cxsim.machine import Machine, upstream
from product.test_applications import (CPUS, FRAMES, VSWITCHD, Switch, by_flow, dpdk_example,
                                       routed, running, traffic)
from support.captures import frames_in
from support.harness import DRIVER, telemetry, unique, wait_for

FAST_FREE = "receives copies: port 0 has MBUF_FAST_FREE"
CHECKSUMS = "--tx-offloads=0xe"
full = pytest.mark.full


class Path:
    """Port 0 is of the kind `way`: another link, DPDK's mlx5 or a nic= rail, both on cxsim."""

    def __init__(self, testpmd, folder, way, devargs=""):
        self.way, self.machine = way, Machine(folder)
        self.frames, self.copy = traffic(0), folder / "out.pcap"
        self.entry, self.exit = (f"link={unique('app')},exchange=1,inline=exchanged{devargs}"
                                 for _ in "ab")
        self.wrapper = [] if way == "link" else self.machine.joiner()
        self.eal = ["-d", DRIVER, *(upstream(0) if way == "mlx5" else ["--no-pci"])]
        self.vdevs = {"link": [f"net_tack0,{self.exit}"], "nic": ["net_tack0,nic=mlx5_0"],
                      "mlx5": []}[way] + [f"net_tack1,{self.entry}"]
        wrpcap(str(folder / "in.pcap"), self.frames, linktype=1)
        self.outside = testpmd(
            f"net_tack0,{self.exit if way == 'link' else 'nic=mlx5_1'}", f"net_tack1,{self.entry}",
            f"net_pcap0,rx_pcap={folder}/in.pcap,tx_pcap={self.copy}",
            wrapper=[] if way == "link" else self.machine.wrapper("--cable-kib=4096"),
            args=["--port-topology=chained", "--portlist=2,1,0", "--rxd=2048",
                  "--disable-link-check"])

    def carry(self):
        for port in 0, 1:
            wait_for(lambda: self.outside.link_is_up(port), "the link")
        self.outside.run("set fwd io retry", "set burst tx delay 100 retry 1000000", "start")
        wait_for(lambda: self.outside.xstats(2)["tx_good_packets"] >= FRAMES, "the frames")
        self.outside.run("stop")
        assert self.way == "link" or self.machine.counters(0)["violations"] == 0
        return frames_in(self.copy)

    def assert_exchanged(self, prefix, copies=False):
        """What the application's own ports have counted."""
        ports = [telemetry(prefix, f"/tack/port,{port}")
                 for port in telemetry(prefix, "/tack/list")]
        entry = next(port for port in ports if f"link={port['rail0']['name']}," in self.entry)
        assert entry["rail0"]["exchange"].startswith(FAST_FREE if copies else "in /dev/shm/")
        assert entry["rxq0"]["exchanged_packets"] == (0 if copies else FRAMES)
        if self.way == "link":
            assert sum(queue["pointer_packets"] for port in ports for name, queue in port.items()
                       if name.startswith("txq") and isinstance(queue, dict)) == FRAMES


@pytest.mark.parametrize("mode, way, option", [
    ("macswap", "link", "--tx-offloads=0"),
    ("io", "mlx5", "--tx-offloads=0"),
    pytest.param("io", "link", "", marks=full),
    pytest.param("csum", "link", CHECKSUMS, marks=full),
    pytest.param("io", "mlx5", "", marks=full),
    pytest.param("macswap", "mlx5", "--tx-offloads=0", marks=full),
    pytest.param("csum", "mlx5", CHECKSUMS, marks=full),
    pytest.param("csum", "mlx5", "", marks=full),
    pytest.param("io", "nic", "", marks=full),
    pytest.param("csum", "nic", CHECKSUMS, marks=full),
])
def test_testpmd(testpmd, tmp_path, mode, way, option):
    """Without --tx-offloads it turns MBUF_FAST_FREE on, where that is offered."""
    path = Path(testpmd, tmp_path, way)
    app = testpmd(*path.vdevs, wrapper=path.wrapper, eal=path.eal, args=option.split())
    app.run(f"set fwd {mode} retry", "set burst tx delay 100 retry 1000000", "start")
    frames = path.carry()
    assert [frame[12:] for frame in frames] == [frame[12:] for frame in path.frames]
    if mode != "csum":
        sent = path.frames[0]
        assert {frame[:12] for frame in frames} == {
            sent[:12] if mode == "io" else sent[6:12] + sent[:6]}
    path.assert_exchanged(app.prefix, copies=way == "mlx5" and not option)
    app.quit()
    path.outside.quit()


@full
@pytest.mark.parametrize("way", ["link", "mlx5"])
@pytest.mark.parametrize("mode", ["io", "macswap", "csum"])
def test_testpmd_without_soft_offloads(testpmd, tmp_path, mode, way):
    path = Path(testpmd, tmp_path, way, ",soft_offloads=0")
    app = testpmd(*path.vdevs, wrapper=path.wrapper, eal=path.eal, args=["--tx-offloads=0"])
    app.run(f"set fwd {mode} retry", "set burst tx delay 100 retry 1000000", "start")
    assert [frame[12:] for frame in path.carry()] == [frame[12:] for frame in path.frames]
    path.assert_exchanged(app.prefix)
    app.quit()
    path.outside.quit()


@pytest.mark.parametrize("vdev, commands, offload, frames_each", [
    pytest.param("net_tap0", ["csum set ip hw 2", "csum set tcp hw 2", "tso set 500 2",
                              "set fwd csum"], "TCP_TSO", 3, id="tap"),
    pytest.param("net_af_packet0,iface=out", ["tx_vlan set 2 7", "set fwd mac"], "VLAN_INSERT", 1,
                 id="af_packet"),
])
@pytest.mark.parametrize("devargs", ["exchange=1,inline=exchanged",
                                     pytest.param("lend=1,inline=never", marks=full)])
def test_offloads_that_need_a_direct_mbuf(testpmd, tmp_path, devargs, vdev, commands, offload,
                                          frames_each):
    """Given an external buffer, the first driver crashes and the second drops the packet."""
    if os.getuid() != 0:
        pytest.skip("needs root")
    count = 20
    frame = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(
        src="192.0.2.1", dst="192.0.2.2") / TCP(flags="A") / bytes(1400)
    wrpcap(str(tmp_path / "in.pcap"), [frame] * count)
    app = testpmd(
        f"net_pcap0,rx_pcap={tmp_path}/in.pcap", f"net_tack0,{devargs}", vdev,
        wrapper=["unshare", "-n", "sh", "-c", "ip link add out up type veth peer name far && "
                 'ip link set far up && exec "$@"', "sh"],
        args=["--port-topology=chained", "--disable-link-check"])
    app.run("port stop 2", *commands, "port start 2")
    wait_for(lambda: app.link_is_up(1), "the link")
    app.run("start")
    wait_for(lambda: app.xstats(2)["tx_good_packets"] == count * frames_each, "the frames")
    wait_for(lambda: re.search(rf"copies( lent packets)?: port 2 has {offload}", app.output()),
             "the reason")
    app.quit()


@full
@pytest.mark.parametrize("way", ["link", "mlx5"])
def test_l3fwd(testpmd, tmp_path, monkeypatch, way):
    """It always turns MBUF_FAST_FREE on, where that is offered."""
    path = Path(testpmd, tmp_path, way)
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    with running(tmp_path / "l3fwd.log", *path.wrapper, dpdk_example("l3fwd"),
                 f"--lcores=0@({','.join(map(str, CPUS))})", "--no-huge", "-m", 512,
                 "--file-prefix=a", *path.eal, *(f"--vdev={vdev}" for vdev in path.vdevs), "--",
                 "-p", 3, "-P", "--config=(0,0,0),(1,0,0)") as expect:
        expect("entering main loop")
        assert [frame[12:] for frame in path.carry()] == [
            routed(frame, 0)[12:] for frame in path.frames]
        path.assert_exchanged("a", copies=way == "mlx5")
    path.outside.quit()


@full
@pytest.mark.parametrize("way", ["link", "mlx5"])
@pytest.mark.parametrize("devargs", ["", ",soft_offloads=0"])
def test_open_vswitch_with_userspace_tso(testpmd, tmp_path, monkeypatch, way, devargs):
    if not VSWITCHD.exists() or os.getuid() != 0:
        pytest.skip("needs root and openvswitch-switch-dpdk")
    path = Path(testpmd, tmp_path, way, devargs)
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    with contextlib.ExitStack() as stack:
        switch = Switch(tmp_path, stack, "other_config:userspace-tso-enable=true",
                        eal=" ".join(["--file-prefix=a", *path.eal]), wrapper=path.wrapper)
        if way == "link":
            switch.join([path.entry, path.exit])
        else:
            switch.vsctl("add-port", "br0", "p2", "--", "set", "Interface", "p2", "type=dpdk",
                         "ofport_request=2", "options:dpdk-devargs=0000:c0:00.0")
            switch.join([path.entry])
        switch.wait_for_links("up")
        assert "Userspace TCP Segmentation Offloading support enabled" in (
            tmp_path / "vswitchd.log").read_text()
        assert by_flow(path.carry()) == by_flow(path.frames)
        path.assert_exchanged("a")
    path.outside.quit()
