# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Unmodified applications between links: l2fwd, l3fwd, a bond and Open vSwitch.

A testpmd stands outside. It replays a file into each link, and records what comes out of it.
"""

import contextlib
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether
from scapy.utils import wrpcap

from support.captures import capture_file, frames_in
from support.harness import (BUILD, DRIVER, TIMEOUT, dpdk_source, driver_environment, unique,
                             wait_for)

# These applications drop what a ring does not take, so a test sends less than one holds.
FRAMES = 400
ADDRESSES = ["02:00:00:00:07:00", "02:00:00:00:07:01"]
STRANGER = "02:00:00:00:08:00"
CPUS = sorted(os.sched_getaffinity(0))
VSWITCHD = Path("/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk")

both_ways = pytest.mark.parametrize("inline", ["auto", "never"])


def traffic(seed, dst=STRANGER, net=0, longest=1400):
    """TCP and UDP over IPv4 and IPv6, for the networks that l3fwd routes to port `net`."""
    draw = random.Random(seed)
    frames = []
    for _ in range(FRAMES):
        host = draw.randrange(1, 255)
        ip = (IP(src="192.0.2.1", dst=f"198.18.{net}.{host}") if draw.random() < 0.7 else
              IPv6(src="2001:db8::1", dst=f"2001:200:0:{net}::{host:x}"))
        transport = draw.choice([TCP, UDP])(sport=40000, dport=40001)
        frames.append(bytes(Ether(src="02:00:00:00:09:00", dst=dst) / ip / transport /
                            draw.randbytes(draw.randrange(18, longest))))
    return frames


def by_flow(frames):
    """RSS, and a switch's batching, keep the order only within a flow."""
    flows = {}
    for frame in frames:
        ip = frame[18:] if frame[12] == 0x81 else frame[14:]
        key = (ip[9], ip[16:20]) if ip[0] >> 4 == 4 else (ip[6], ip[24:40])
        flows.setdefault(key, []).append(frame)
    return flows


def links(count):
    return [f"link={unique('app')}" for _ in range(count)]


class Outside:
    """The far ends of some links. Nothing is sent before exchange()."""

    def __init__(self, testpmd, folder, ends, inputs, args=()):
        self.outputs = [folder / unique("out") for _ in ends]
        vdevs = []
        for n, (end, frames, output) in enumerate(zip(ends, inputs, self.outputs)):
            source = folder / unique("in")
            wrpcap(str(source), frames, linktype=1)
            vdevs += [f"net_tack{n},{end}", f"net_pcap{n},rx_pcap={source},tx_pcap={output}"]
        self.app = testpmd(*vdevs, args=args)

    def exchange(self, counts):
        """Returns what each link gave, once that is so many frames."""
        for n in range(len(counts)):
            wait_for(lambda: self.app.link_is_up(2 * n), "the link")
        self.app.run("set fwd io retry", "set burst tx delay 100 retry 1000000", "start")
        for n, count in enumerate(counts):
            wait_for(lambda: self.app.xstats(2 * n + 1)["tx_good_packets"] >= count, "the frames")
        self.app.run("stop")
        # The pcap driver writes not even a header before its first packet.
        return [frames_in(output) if output.stat().st_size else [] for output in self.outputs]


@contextlib.contextmanager
def running(log, *argv, ending=signal.SIGINT, **environment):
    """Gives a function that waits for text in the output. The program must last, and end well."""
    with log.open("wb") as output:
        process = subprocess.Popen(["stdbuf", "-o0", *map(str, argv)], stdin=subprocess.DEVNULL,
                                   stdout=output, stderr=subprocess.STDOUT,
                                   env=driver_environment(**environment))

    def has_said(text):
        assert process.poll() is None, f"{argv[0]} ended"
        return text in log.read_text(errors="replace")

    try:
        yield lambda text: wait_for(lambda: has_said(text), repr(text))
        assert process.poll() is None, f"{argv[0]} ended"
        process.send_signal(ending)
        assert process.wait(TIMEOUT) in (0, -signal.SIGTERM)
    finally:
        process.kill()
        process.wait()
        print(log.read_text(errors="replace")[-4000:])


def dpdk_example(name):
    """Compiles an example from DPDK's source tree, as it is."""
    if dpdk_source() is None:
        pytest.skip("needs DPDK's source tree; give -Ddpdk_source=DIR")
    examples = dpdk_source() / "examples"
    program = BUILD / "app/test" / f"dpdk-{Path(name).name}"
    if not program.exists():
        flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "libdpdk"], text=True)
        # The route parsers are included by other files.
        sources = [path for path in (examples / name).glob("*.c") if "_parse" not in path.name]
        subprocess.run(["cc", "-Og", "-DALLOW_EXPERIMENTAL_API", f"-I{examples}/common", *sources,
                        "-o", program, *flags.split()], check=True)
    return program


def run_example(folder, name, ends, inline, *args):
    vdevs = [f"--vdev=net_tack{n},{end},mac={ADDRESSES[n]},inline={inline}"
             for n, end in enumerate(ends)]
    return running(folder / "example.log", dpdk_example(name),
                   f"--lcores=0@({','.join(map(str, CPUS))})", "--no-pci", "--no-huge", "-m", 512,
                   "--no-shconf", "--no-telemetry", "-d", DRIVER, *vdevs, "--", "-p", 3, *args)


def leaving(frame, port):
    """With the addresses that both examples write."""
    source = bytes.fromhex(ADDRESSES[port].replace(":", ""))
    return bytes([2, 0, 0, 0, 0, port]) + source + frame[12:]


@both_ways
def test_l2fwd(testpmd, tmp_path, inline):
    ends, inputs = links(2), [traffic(0), traffic(1)]
    outside = Outside(testpmd, tmp_path, ends, inputs)
    with run_example(tmp_path, "l2fwd", ends, inline, "-q", 2, "-T", 0) as expect:
        expect("entering main loop")
        assert outside.exchange([FRAMES, FRAMES]) == [
            [leaving(frame, port) for frame in inputs[1 - port]] for port in (0, 1)]


def routed(frame, port):
    """On IPv4, l3fwd also lowers the TTL, and adds one to the checksum as a little-endian word."""
    frame = bytearray(leaving(frame, port))
    if frame[12:14] == b"\x08\x00":
        frame[22] -= 1
        frame[24:26] = ((int.from_bytes(frame[24:26], "little") + 1) % 65536).to_bytes(2, "little")
    return bytes(frame)


@pytest.mark.full
@pytest.mark.parametrize("inline, lookup", [("auto", "lpm"), ("never", "fib")])
def test_l3fwd(testpmd, tmp_path, inline, lookup):
    """It routes by the port's packet types, and insists on Rx checksums and, here, on RSS."""
    ends = links(2)
    bound_for = [traffic(net, dst=ADDRESSES[0], net=net) for net in (0, 1)]
    mixed = [frame for pair in zip(*bound_for) for frame in pair]
    outside = Outside(testpmd, tmp_path, ends, [mixed, []])
    with run_example(tmp_path, "l3fwd", ends, inline, f"--lookup={lookup}",
                     "--config=(0,0,0),(0,1,0),(0,2,0),(1,0,0)") as expect:
        expect("entering main loop")
        for port, frames in enumerate(outside.exchange([FRAMES, FRAMES])):
            assert by_flow(frames) == by_flow(routed(frame, port) for frame in bound_for[port])


def test_a_bond_fails_over_and_back(testpmd, tmp_path):
    """The bond is not promiscuous, and sends back what it hears."""
    ends = links(2)
    old = subprocess.run(["pkg-config", "--max-version=23.08", "libdpdk"]).returncode == 0
    key = "slave" if old else "member"
    bond = testpmd(*(f"net_tack{n},{end}" for n, end in enumerate(ends)),
                   f"net_bonding0,mode=1,mac={ADDRESSES[0]},{key}=net_tack0,{key}=net_tack1",
                   args=["--portmask=4", "--port-topology=loop"])
    bond.run("set promisc all off", "start")

    def peer_of(member, seed):
        wanted = traffic(seed, dst=ADDRESSES[0])
        frames = [frame for own in wanted for frame in (own[:5] + b"\xff" + own[6:], own)]
        return Outside(testpmd, tmp_path, [ends[member]], [frames]), wanted

    def assert_carries(member, peer, wanted):
        wait_for(lambda: f"Primary: [{member}]" in bond.run("show bonding config 2") and
                 f"MAC address: {ADDRESSES[0]}" in bond.run(f"show port info {member}"),
                 f"member {member} to take over")
        assert peer.exchange([FRAMES]) == [wanted]

    active, wanted = peer_of(0, 0)
    assert_carries(0, active, wanted)
    for seed, member in enumerate([1, 0], 1):
        backup, wanted = peer_of(member, seed)
        wait_for(lambda: f"Active {key.title()}s (2)" in bond.run("show bonding config 2"),
                 "the backup")
        active.app.kill()
        assert_carries(member, backup, wanted)
        active = backup
    bond.quit()


class Switch:
    """Open vSwitch with one bridge. Its files are in `folder`, and it sees no real network."""

    def __init__(self, folder, stack, *settings, wrapper=(),
                 eal=f"--no-pci --no-shconf --no-telemetry -d {DRIVER}"):
        self.environment = {f"OVS_{kind}DIR": str(folder)
                            for kind in ("RUN", "LOG", "DB", "SYSCONF")}
        self.run("ovsdb-tool", "create")
        expect = stack.enter_context(running(
            folder / "ovsdb.log", "unshare", "-n", "ovsdb-server",
            f"--remote=punix:{folder}/db.sock", ending=signal.SIGTERM, **self.environment))
        expect("ovsdb-server (Open vSwitch)")
        self.vsctl("--no-wait", "init", "--", "set", "Open_vSwitch", ".",
                   "other_config:dpdk-init=true", f"other_config:pmd-cpu-mask={1 << CPUS[-1]:x}",
                   f"other_config:dpdk-extra=\"--no-huge --legacy-mem -m 1024 {eal}\"",
                   "other_config:per-port-memory=true", *settings)
        expect = stack.enter_context(running(
            folder / "vswitchd.log", "unshare", "-n", *wrapper, VSWITCHD, "--pidfile",
            "--disable-system", ending=signal.SIGTERM, **self.environment))
        expect("DPDK Enabled - initialized")
        self.vsctl("add-br", "br0", "--", "set", "bridge", "br0", "datapath_type=netdev",
                   "fail_mode=secure")

    def run(self, *argv):
        return subprocess.check_output(argv, env={**os.environ, **self.environment}, text=True,
                                       timeout=TIMEOUT).strip()

    def vsctl(self, *args):
        return self.run("ovs-vsctl", "--retry", *args)

    def add_port(self, number, devargs, *settings):
        """Returns the switch's complaint, or []."""
        self.vsctl("add-port", "br0", f"p{number}", "--", "set", "Interface", f"p{number}",
                   "type=dpdk", f"ofport_request={number}", "options:dpdk-lsc-interrupt=true",
                   f"options:dpdk-devargs=\"net_tack{number},{devargs}\"", *settings)
        return self.get(number, "error")

    def join(self, ends, *settings, there="output:2", back="output:1"):
        for number, end in enumerate(ends, 1):
            assert self.add_port(number, end, *settings) == "[]"
        self.run("ovs-ofctl", "add-flow", "br0", f"in_port=1,actions={there}")
        self.run("ovs-ofctl", "add-flow", "br0", f"in_port=2,actions={back}")

    def get(self, number, column):
        return self.vsctl("get", "Interface", f"p{number}", column)

    def wait_for_links(self, state):
        wait_for(lambda: self.get(1, "link_state") == self.get(2, "link_state") == state,
                 f"the switch to see its links {state}")


@pytest.fixture
def switch(tmp_path, request):
    if not VSWITCHD.exists() or os.getuid() != 0:
        pytest.skip("needs root and openvswitch-switch-dpdk")
    with contextlib.ExitStack() as stack:
        yield Switch(tmp_path, stack, *getattr(request, "param", []))


@pytest.mark.full
def test_open_vswitch_carries_a_capture(testpmd, tmp_path, switch):
    ends, frames = links(2), frames_in(capture_file("web.pcap"))
    switch.join([f"{end},inline=always" for end in ends])
    for half in frames[:len(frames) // 2], frames[len(frames) // 2:]:
        outside = Outside(testpmd, tmp_path, ends, [half, []], args=["--rxd=4096"])
        switch.wait_for_links("up")
        assert outside.exchange([0, len(half)]) == [[], half]
        outside.app.quit()
        switch.wait_for_links("down")
    wait_for(lambda: switch.get(2, "statistics:tx_bytes") == str(sum(map(len, frames))), "counts")


def tagged(frame):
    return frame[:12] + bytes(Ether() / Dot1Q(vlan=7))[12:16] + frame[12:]


@pytest.mark.full
@both_ways
def test_open_vswitch_outlives_its_peer(testpmd, tmp_path, switch, inline):
    ends = links(2)
    switch.join([f"{end},inline={inline}" for end in ends], there="mod_vlan_vid:7,output:2")
    for seed in range(2):
        switch.wait_for_links("down")
        inputs = [traffic(seed), traffic(seed, net=1)]
        outside = Outside(testpmd, tmp_path, ends, inputs)
        switch.wait_for_links("up")
        back, there = outside.exchange([FRAMES, FRAMES])
        assert by_flow(back) == by_flow(inputs[1])
        assert by_flow(there) == by_flow(map(tagged, inputs[0]))
        outside.app.kill()


@pytest.mark.full
def test_open_vswitch_changes_queues_and_mtu_and_ports(testpmd, tmp_path, switch):
    ends = links(2)
    switch.join(ends)
    switch.vsctl("del-port", "p2")
    switch.vsctl("del-port", "p1")
    switch.join(ends)
    frames = traffic(0, longest=4000)
    outside = Outside(testpmd, tmp_path, ends, [frames, []],
                      args=["--max-pkt-len=4200", "--mbuf-size=4400"])
    # Each of these restarts a port under its peer, with a new pool.
    switch.vsctl("set", "Interface", "p1", "mtu_request=4100", "options:n_rxq=4")
    switch.vsctl("set", "Interface", "p2", "mtu_request=4100")
    switch.wait_for_links("up")
    assert by_flow(outside.exchange([0, FRAMES])[1]) == by_flow(frames)
    wait_for(lambda: all(switch.get(1, f"statistics:rx_q{queue}_packets") != "0"
                         for queue in range(4)), "every queue's count")


@pytest.mark.full
@pytest.mark.parametrize("switch", [["other_config:hw-offload=true"]], indirect=True, ids=[""])
@pytest.mark.parametrize("queues", [1, 4])
def test_open_vswitch_offloads_its_flows(testpmd, tmp_path, switch, queues):
    """Whole UDP packets, first fragments and later ones each get a rule that marks them."""
    ends = links(2)
    switch.join(ends, f"options:n_rxq={queues}")
    switch.run("ovs-ofctl", "add-flow", "br0", "priority=40000,in_port=1,udp,tp_dst=7,actions=2")
    switch.run("ovs-ofctl", "add-flow", "br0", "priority=50000,ip,ip_frag=later,actions=2")
    frames = [bytes(Ether(src=STRANGER, dst=STRANGER) / IP(src="192.0.2.1", dst="192.0.2.2", **how)
                    / UDP(dport=7) / bytes(32)) for how in ({}, {"flags": "MF"}, {"frag": 185})]
    outside = Outside(testpmd, tmp_path, ends, [frames, []])
    switch.wait_for_links("up")
    assert sorted(outside.exchange([0, 3])[1]) == sorted(frames)

    def offloaded():
        flows = switch.run("ovs-appctl", "-t", VSWITCHD.name, "dpctl/dump-flows", "-m")
        return {re.search(r"frag=(\w+)", flow)[1] for flow in flows.splitlines()
                if "offloaded:partial" in flow}

    wait_for(lambda: offloaded() == {"no", "first", "later"}, offloaded)


@pytest.mark.full
def test_open_vswitch_is_told_of_a_stray_word(tmp_path, switch):
    for number, (devargs, complaint) in enumerate([("lnik=x", "unknown devarg 'lnik'"),
                                                   ("nic=auto,allow=a,b", "stray word 'b'")], 1):
        assert "Error attaching device" in switch.add_port(number, devargs)
        wait_for(lambda: complaint in (tmp_path / "vswitchd.log").read_text(), complaint)
