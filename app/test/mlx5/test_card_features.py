# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Striding queues, timestamps and tunnels under cxsim, with DPDK's driver and with Tack."""

import contextlib
import random
import re
import time

import pytest
from scapy.contrib.geneve import GENEVE
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import GRE, Ether
from scapy.layers.vxlan import VXLAN
from scapy.utils import wrpcap

from cxsim import verbs
from cxsim.machine import Machine, upstream
from support.captures import CAPTURES, capture_file, frames_in
from support.harness import DRIVER, wait_for

DRIVERS = ["tack", "upstream"]
STRIDING = "mprq_en=1,rxqs_min_mprq=1"
L2 = Ether(src="02:00:00:00:55:00", dst="02:00:00:00:55:01")
FULL = pytest.mark.full


def ports_of(driver, functions, devargs=""):
    """The virtual devices and EAL's options that give these functions to a driver."""
    if driver == "upstream":
        return [], upstream(*functions, devargs=devargs)
    return [f"net_tack{n},nic=mlx5_{n},{devargs}" for n in functions], ["-d", DRIVER, "--no-pci"]


def pcap_of(folder, frames):
    wrpcap(str(folder / "source.pcap"), [bytes(frame) for frame in frames], linktype=1)
    return f"net_pcap0,rx_pcap={folder / 'source.pcap'},tx_pcap={folder / 'copy.pcap'}"


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def far_end(machine, tmp_path):
    """Plain verbs on function 1, which send and receive exactly the bytes of the wire."""
    with contextlib.closing(verbs.Shell(machine.wrapper(), 1, tmp_path / "log")) as shell:
        shell.listen()
        yield shell


@pytest.fixture
def near_end(testpmd, machine, far_end):
    """Starts a testpmd whose port 0 is function 0, and types the commands before it starts."""
    def start(driver, commands, *more_ports, args=()):
        vdevs, eal = ports_of(driver, [0])
        pmd = testpmd(*vdevs, *more_ports, wrapper=machine.joiner(), eal=eal,
                      args=["--disable-device-start", *args])
        pmd.run(*commands, "port start all")
        return pmd
    return start


@pytest.mark.parametrize("driver, devargs, options, proof", [
    ("tack", "mprq=1", "--wrap", "rx_minis"),
    pytest.param("tack", "mprq=1,cqe_comp=0", "", "rx_full", marks=FULL),
    ("upstream", STRIDING, "", "rx_minis"),
    pytest.param("upstream", f"{STRIDING},rxq_cqe_comp_en=0", "", "rx_full", marks=FULL),
    pytest.param("upstream", f"{STRIDING},mprq_log_stride_size=8,rx_vec_en=0", "--wrap",
                 "rx_fillers", marks=FULL),
])
def test_both_captures_cross_into_strides(testpmd, machine, tmp_path, driver, devargs, options,
                                          proof):
    frames = [frame for name in CAPTURES for frame in frames_in(capture_file(name))]
    vdevs, eal = ports_of(driver, [0, 1], devargs)
    pmd = testpmd(*vdevs, pcap_of(tmp_path, frames), eal=eal,
                  wrapper=machine.wrapper("--cable-kib=4096", *options.split()),
                  args=["--port-topology=chained", "--portlist=2,0,1", "--rxd=2048"])
    pmd.run("set fwd io retry", "set burst tx delay 100 retry 100000", "start")
    size = (tmp_path / "source.pcap").stat().st_size
    wait_for(lambda: (tmp_path / "copy.pcap").stat().st_size >= size, "the copy")
    counters = machine.counters(1)
    pmd.quit()
    assert frames_in(tmp_path / "copy.pcap") == frames and "cxsim:" not in pmd.output()
    assert counters["rx_strides"] >= len(frames) and counters[proof] > 0


def shown_for(pmd, far_end, frame):
    """What a verbose testpmd says of a frame that it receives."""
    far_end.send(frame)
    return pmd.expect("ol_flags") + pmd.expect("\n")


@pytest.mark.parametrize("driver", DRIVERS)
def test_timestamps_grow(near_end, far_end, driver):
    """The model's clock is the host's, so each stamp must lie between two readings of that."""
    pmd = near_end(driver, ["port config 0 rx_offload timestamp on", "set fwd rxonly"])
    pmd.run("set verbose 1", "start")
    for _ in range(5):
        before = time.monotonic_ns()
        stamp = re.search(r"timestamp (\d+)", shown_for(pmd, far_end, L2 / IP() / UDP()))[1]
        assert before < int(stamp) < time.monotonic_ns()


def ip(version, network, **fields):
    if version == 6:
        return IPv6(src=f"2001:db8:{network}::1", dst=f"2001:db8:{network}::2")
    return IP(src=f"10.{network}.0.1", dst=f"10.{network}.0.2", **fields)


TUNNELS = {
    "vxlan": UDP(sport=5, dport=4789, chksum=0) / VXLAN(flags=8, vni=7) / L2,
    "geneve": UDP(sport=5, dport=6081, chksum=0) / GENEVE(vni=7, proto=0x6558) / L2,
    "gre": GRE(key_present=1, key=7),
}
SHAPES = [(name, outer, inner) for name in TUNNELS for outer in (4, 6) for inner in (4, 6)]
CSUM = ["set fwd csum", "csum parse-tunnel on 0", "csum mac-swap off 0",
        *(f"csum set {layer} hw 0" for layer in ("ip", "udp", "tcp", "outer-ip"))]


def tunneled(shape, l4, **fields):
    name, outer, inner = shape
    return L2 / ip(outer, 1, **fields) / TUNNELS[name] / ip(inner, 2, **fields) / l4


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_csum_engine_gets_right_sums_and_segments_in_tunnels(near_end, far_end, machine,
                                                                 tmp_path, driver):
    payload = random.Random(1).randbytes(1001)
    given, expected = [], []
    for shape in SHAPES:
        given.append(tunneled(shape, UDP(chksum=1) / payload, chksum=1))
        expected.append(tunneled(shape, UDP() / payload))
        given.append(tunneled(shape, TCP(chksum=1, flags="PA") / payload, chksum=1))
        expected += [tunneled(shape, TCP(flags="A") / payload[:600]),
                     tunneled(shape, TCP(flags="PA", seq=600) / payload[600:], id=2)]
    near_end(driver, [*CSUM, "tunnel_tso set 600 0"], pcap_of(tmp_path, given)).run("start")
    assert [far_end.receive().frame for _ in expected] == [bytes(frame) for frame in expected]
    machine.expect(0, tx_inner_sums=len(expected), tso_wqes=len(SHAPES), violations=0)


def hash_in(shown):
    return re.search(r"RSS hash=(\w+)", shown)[1]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_rule_hashes_the_inside_of_a_tunnel(near_end, far_end, machine, driver):
    """The same packet outside a tunnel gives the hash to expect."""
    pmd = near_end(driver, ["set fwd rxonly"], args=["--rxq=2", "--txq=2", "--rss-udp"])
    assert "created" in pmd.run("flow create 0 ingress pattern eth / ipv4 / udp dst is 4789 /"
                                f" {'vxlan /' * (driver == 'upstream')} end"
                                " actions rss level 2 types udp end queues 0 1 end / end")
    pmd.run("set verbose 1", "start")
    for port in 1, 2:
        inside = shown_for(pmd, far_end, tunneled(("vxlan", 4, 4), UDP(sport=port)))
        assert hash_in(inside) == hash_in(shown_for(pmd, far_end, L2 / ip(4, 2) / UDP(sport=port)))
        assert "INNER_L4_UDP" in inside.split("sw ptype")[0] or driver == "tack"
    machine.expect(0, rx_inner_hashes=2)
