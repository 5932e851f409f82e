# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Runs the ethdev suite on each kind of rail, and has scapy judge what the Tx offloads made."""

import os
import re
import subprocess

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

from cxsim.machine import Machine
from support.harness import BUILD, DRIVER, TIMEOUT, TOP, dpdk_source, driver_environment, unique

# What each kind of rail skips.
NO_FAST_FREE = {"fast_free_returns_every_mbuf"}
NO_PEER = {
    "a_bond_keeps_its_address_when_the_active_peer_goes",
    "the_last_tx_queue_reaches_a_peer_with_one_rx_queue",
    "the_link_follows_the_peer_and_says_so",
}
ON_A_WIRE = NO_PEER | {
    "a_full_ring_gives_a_short_count_and_loses_nothing",
    "a_retried_packet_is_tagged_only_once",
}
ON_RINGS = NO_FAST_FREE | NO_PEER | {
    "a_dry_rx_pool_loses_nothing_silently",
    "a_frame_too_long_for_the_receiver_is_counted",
    "a_packet_wakes_the_queue_that_rss_chose",
    "a_stop_under_load_counts_what_it_discards",
    "a_stopped_rx_queue_counts_its_packets_and_holds_up_no_other",
    "an_armed_queue_sleeps_until_a_packet_comes",
    "an_interrupt_outlives_peers",
    "descriptor_status_follows_the_packets",
    "pools_come_and_go_while_running",
    "sent_mbufs_are_freed_on_demand",
    "the_mtu_changes_while_running",
}
# DPDK's features that an offload flag announces.
OFFLOADS = {
    "Fast mbuf free": "MBUF_FAST_FREE", "Scattered Rx": "SCATTER", "LRO": "TCP_LRO",
    "TSO": "TCP_TSO", "RSS hash": "RSS_HASH", "VLAN filter": "VLAN_FILTER",
    "VLAN offload": "VLAN_INSERT", "QinQ offload": "QINQ_STRIP", "CRC offload": "KEEP_CRC",
    "L3 checksum offload": "IPV4_CKSUM", "L4 checksum offload": "TCP_CKSUM",
    "Timestamp offload": "TIMESTAMP", "Inner L3 checksum": "OUTER_IPV4_CKSUM",
}


def lacks(*traits):
    return [f"--lacks={trait}" for trait in traits]


def run_suite(folder, arguments, skips, eal=(), wrapper=()):
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    capture = folder / "offloaded.pcap"
    done = subprocess.run(
        [*wrapper, BUILD / "app/test/ethdev/test-ethdev", f"--lcores=0@({cpus})", "--no-pci",
         "--no-huge", "-m", "256", "--no-shconf", "--no-telemetry", "-d", DRIVER, *eal,
         "--", "--capture", capture, *arguments],
        env=driver_environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        timeout=5 * TIMEOUT)
    print(done.stdout)
    assert done.returncode == 0
    # A rail must not pass by losing a capability.
    assert set(re.findall(r"SKIPPED \] ([a-z]\w+)\b(?!:)", done.stdout)) == skips
    return rdpcap(str(capture))


def with_fresh_checksums(frame):
    copy = frame.copy()
    for layer in (IP, TCP, UDP):
        if layer in copy:
            del copy[layer].chksum
    return bytes(copy)


def check_with_scapy(frames):
    assert len(frames) >= 200 and all(Ether in frame for frame in frames)
    streams = {}
    for frame in frames:
        assert bytes(frame) == with_fresh_checksums(frame)
        ip = frame[IP] if IP in frame else frame[IPv6]
        assert len(ip) == (ip.len if IP in frame else 40 + ip.plen)
        if TCP in frame:
            streams.setdefault((ip.src, frame[TCP].sport), []).append(frame)
    cut = [stream for stream in streams.values() if len(stream) > 1]
    for stream in cut:
        for this, following in zip(stream, stream[1:]):
            size = len(this[TCP].payload)
            assert size == len(stream[0][TCP].payload) >= len(following[TCP].payload)
            assert following[TCP].seq == (this[TCP].seq + size) % 2**32
            assert this[TCP].flags == "A"
            assert IP not in this or following[IP].id == (this[IP].id + 1) % 2**16
        assert stream[-1][TCP].flags == "FPA"
    return len(cut)


@pytest.mark.parametrize("devargs, eal", [
    pytest.param("", (), id="default"),
    pytest.param("", ("--force-max-simd-bitwidth=64",), id="portable"),
    pytest.param("lend=1", (), id="lend"),
    pytest.param("exchange=1", (), id="exchange"),
    pytest.param("exchange=1", ("--force-max-simd-bitwidth=64",), id="exchange-portable",
                 marks=pytest.mark.full),
    pytest.param("share=0", (), id="unshared", marks=pytest.mark.full),
])
def test_shared_memory(tmp_path, devargs, eal):
    end = f"link={unique('ethdev')},{devargs}".rstrip(",")
    assert check_with_scapy(run_suite(tmp_path, [end, end], NO_FAST_FREE, eal)) >= 10


@pytest.mark.parametrize("devargs, eal, only", [
    pytest.param("", (), "*", id="default"),
    pytest.param("", ("--force-max-simd-bitwidth=64",), "lro_*", id="portable"),
    pytest.param("lend=1", (), "lro_*", id="lend"),
    pytest.param("exchange=1", (), "lro_*", id="exchange"),
    pytest.param("exchange=1", (), "*", id="exchange-all", marks=pytest.mark.full),
    pytest.param("cqe_comp=0", (), "lro_*", id="uncompressed"),
    pytest.param("steer=handoff", (), "lro_*", id="hand-off", marks=pytest.mark.full),
])
def test_shared_memory_with_lro(tmp_path, devargs, eal, only):
    end = f"link={unique('ethdev')},{devargs}".rstrip(",")
    run_suite(tmp_path, ["--lro", "--only", only, end, end],
              NO_FAST_FREE if only == "*" else set(), eal)


def test_port_rails_over_rings(tmp_path):
    arguments = ["--rings", *lacks("drop-counts", "length-check", "peer-link", "ring-status"),
                 "port=net_ring_a", "port=net_ring_b"]
    assert check_with_scapy(run_suite(tmp_path, arguments, ON_RINGS)) >= 10


@pytest.mark.full
def test_port_rails_over_a_device_that_steers(tmp_path):
    link = unique("ethdev")
    eal = [f"--vdev=net_tack{n},link={link}" for n in (0, 1)]
    run_suite(tmp_path, [*lacks("exact-hash"), "port=net_tack0", "port=net_tack1"],
              NO_FAST_FREE, eal)


@pytest.mark.parametrize("mprq", ["auto", pytest.param("1", marks=pytest.mark.full)])
def test_connectx_rails_on_the_model(tmp_path, mprq):
    arguments = [*lacks("backpressure", "exact-hash", "peer-link"),
                 *(f"nic=mlx5_{n},mprq={mprq}" for n in (0, 1))]
    frames = run_suite(tmp_path, arguments, ON_A_WIRE, wrapper=Machine(tmp_path).wrapper())
    assert check_with_scapy(frames) >= 10


def test_the_feature_table_uses_dpdks_names_and_agrees_with_a_link(testpmd):
    if dpdk_source() is None:
        pytest.skip("needs DPDK's source tree; give -Ddpdk_source=DIR")
    known = (dpdk_source() / "doc/guides/nics/features/default.ini").read_text()
    table = (TOP / "doc/driver.md").read_text().split("## Features")[1].split("##")[0]
    on_link = {name: mark.strip() for names, mark in re.findall(r"(?m)^\| ([^|]+) \|([^|]*)", table)
               for name in names.split(", ")}
    assert on_link.keys() - set(re.findall(r"(?m)^(.+?) *=", known)) == {"Feature", "`rte_flow`"}
    offered = testpmd("net_tack0").run("show port 0 rx_offload capabilities",
                                       "show port 0 tx_offload capabilities").split()
    for name, offload in OFFLOADS.items():
        assert bool(on_link.get(name)) == (offload in offered), name
