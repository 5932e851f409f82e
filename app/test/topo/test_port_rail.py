# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""port= rails over DPDK's ring, pcap, null, memif, virtio and mlx5, and the guest's NICs."""

import os
import re
import shlex
import subprocess

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader, wrpcap

from cxsim.machine import Machine, upstream
from support.captures import CAPTURES, capture_file
from support.guest import run_in_guest
from support.harness import BUILD, DRIVER, TIMEOUT, driver_environment, wait_for

IPV4_SOURCE = slice(26, 30)


def frames(path):
    with open(path, "rb") as file:
        return [frame for frame, _ in RawPcapReader(file)]


def made_up_capture(path, count=600):
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    wrpcap(str(path), [ether / IP(src=f"192.0.2.{i % 23}", dst="192.0.2.200", id=i)
                       / (UDP if i % 2 else TCP)(sport=7, dport=9) / bytes(i * 7 % 1400)
                       for i in range(count)])
    return path


def listed_ports(pmd):
    return re.findall(r"(?m)^\d+ +\S+ (\S+)", pmd.run("show port summary all"))


def wait_for_count(pmd, port, name, count):
    wait_for(lambda: pmd.xstats(port)[name] >= count, f"{count} {name} on port {port}")


@pytest.mark.parametrize("capture", [None, *CAPTURES])
def test_a_capture_passes_through_pcap_unchanged(testpmd, tmp_path, capture):
    source = capture_file(capture) if capture else made_up_capture(tmp_path / "in")
    sent = frames(source)
    pmd = testpmd(f"net_pcap0,rx_pcap={source},tx_pcap={tmp_path}/out", "net_tack0,port=net_pcap0")
    pmd.run("start")
    wait_for_count(pmd, 1, "tx_good_packets", len(sent))
    counts = pmd.xstats(1)
    pmd.quit()
    assert frames(tmp_path / "out") == sent
    assert counts["rx_good_bytes"] == counts["tx_good_bytes"] == sum(map(len, sent))


def test_the_port_spreads_what_a_device_with_one_queue_cannot(testpmd, tmp_path):
    sent = frames(made_up_capture(tmp_path / "in"))
    outputs = [tmp_path / f"out{queue}" for queue in range(4)]
    pmd = testpmd(f"net_pcap0,rx_pcap={tmp_path}/in" + "".join(f",tx_pcap={o}" for o in outputs),
                  "net_tack0,port=net_pcap0", args=["--rxq=4", "--txq=4"])
    pmd.run("start")
    wait_for_count(pmd, 1, "tx_good_packets", len(sent))
    pmd.quit()
    shares = [frames(output) for output in outputs]
    assert sum(map(len, shares)) == len(sent)
    for share in shares:
        sources = {frame[IPV4_SOURCE] for frame in share}
        assert share and share == [frame for frame in sent if frame[IPV4_SOURCE] in sources]


def test_packets_circle_a_ring_and_survive_a_restart(testpmd):
    pmd = testpmd("net_ring0", "net_tack0,port=net_ring0")
    pmd.run("start tx_first")
    for _ in range(2):
        wait_for_count(pmd, 1, "rx_good_packets", pmd.xstats(1)["rx_good_packets"] + 10000)
        pmd.run("stop", "port stop all")
        counts = pmd.xstats(1)
        assert counts["tx_good_packets"] - counts["rx_good_packets"] == 32
        pmd.run("port start all", "start")
    pmd.quit()


def test_null_runs_several_queues_and_obeys_link_down(testpmd):
    pmd = testpmd("net_null0,size=100", "net_tack0,port=net_null0", args=["--rxq=2", "--txq=2"])
    pmd.run("start")
    for queue in range(2):
        wait_for_count(pmd, 1, f"tx_q{queue}_packets", 1000)
    pmd.run("stop", "set link-down port 1")
    wait_for(lambda: not pmd.link_is_up(1), "the link to go")
    before = pmd.xstats(1)
    assert before["rx_good_bytes"] == 100 * before["rx_good_packets"]
    pmd.run("start tx_first", "stop")
    assert pmd.xstats(1)["tx_good_packets"] == before["tx_good_packets"]
    pmd.run("set link-up port 1", "start")
    wait_for_count(pmd, 1, "tx_good_packets", before["tx_good_packets"] + 1000)


def test_memif_link_follows_the_peer_and_a_stop_counts_what_waits(testpmd, tmp_path):
    memif = f"net_memif0,socket={tmp_path}/s,socket-abstract=no"
    pmd = testpmd(f"{memif},role=server", "net_tack0,port=net_memif0",
                  args=["--forward-mode=rxonly", "--disable-link-check"])
    assert not pmd.link_is_up(1)
    for turn in (1, 2):
        peer = testpmd(f"{memif},role=client", eal=["--no-pci"], args=["--forward-mode=rxonly"])
        wait_for(lambda: pmd.link_is_up(1) and peer.link_is_up(0), "the link")
        peer.run("start tx_first 3", "stop")
        pmd.run("start")
        wait_for_count(pmd, 1, "rx_good_packets", 96 * turn)
        pmd.run("stop")
        if turn == 1:
            peer.quit()
            wait_for(lambda: not pmd.link_is_up(1), "the link to go")
    peer.run("start tx_first 2", "stop")
    pmd.run("port stop all")
    counts = pmd.xstats(1)
    assert (counts["rx_good_packets"], counts["rx_missed_errors"]) == (192, 64)


def test_the_device_is_hidden_until_the_port_closes(testpmd):
    pmd = testpmd("net_null0", "net_tack0,port=net_null0")
    assert listed_ports(pmd) == ["net_tack0"]
    assert "already belongs to net_tack" in pmd.run("port attach net_tack1,port=net_null0")
    assert "no such port" in pmd.run("port attach net_tack2,port=net_null7")
    pmd.run("port stop 1", "port close 1")
    assert listed_ports(pmd) == ["net_null0"]
    pmd.run("port attach net_tack3,port=net_null0")
    assert listed_ports(pmd) == ["net_tack3"]
    pmd.quit()


def test_traffic_leaves_a_device_that_is_detached(testpmd):
    pmd = testpmd("net_null0", "net_null1", "net_tack0,port=net_null0,port=net_null1")
    pmd.run("device detach net_null0", "start")
    wait_for_count(pmd, 2, "tx_good_packets", 1000)
    pmd.run("stop", "device detach net_null1")
    wait_for(lambda: not pmd.link_is_up(2), "the link to go")
    pmd.quit()


def run_cmocka(program, eal, arguments, wrapper=(), only="*"):
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    done = subprocess.run(
        [*wrapper, BUILD / "app/test" / program, f"--lcores=0@({cpus})", "--no-huge", "-m", "256",
         "--no-shconf", "--no-telemetry", "--log-level=lib.vhost.config:error", "-d", DRIVER, *eal,
         "--", *arguments],
        env=driver_environment(TEST_FILTER=only), stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT, text=True, timeout=5 * TIMEOUT)
    assert done.returncode == 0 and "[       OK ]" in done.stdout, done.stdout


@pytest.mark.parametrize("only", [
    "a_ring*", "traffic*", "memif*", "*on_memif*", "a_memif_client*", "unread_when_a_server*",
    "unread_when_its_client*", "unread_when_a_client*", "unread_when_its_server*", "virtio_gives*",
    "virtio_tags*", "virtio_drains_no_pool", "virtio_drains*long_frames", "virtio_does*",
    "virtio_streams_chains*", "virtio_streams_copies*", "virtio_streams_frames*"])
def test_virtual_devices_keep_the_ports_promises(tmp_path, only):
    run_cmocka("topo/test-port-devices", ["--no-pci"], [tmp_path], only=only)


def test_mlx5_keeps_the_ports_promises(tmp_path):
    run_cmocka("topo/test-port-devices", upstream(0, 1), [tmp_path],
               Machine(tmp_path).wrapper("--lossy"))


@pytest.mark.full
def test_the_ethdev_suite_passes_over_mlx5(tmp_path):
    lacks = [f"--lacks={trait}"
             for trait in ("backpressure", "exact-hash", "peer-link", "ring-status")]
    # That driver's count of a queue leaves out the packets that it has decompressed.
    run_cmocka("ethdev/test-ethdev", upstream(0, 1),
               [*lacks, "--skip=a_stop_under_load*", "port=c0:00.0", "port=c1:00.0"],
               Machine(tmp_path).wrapper())


@pytest.mark.full
def test_emulated_nics_forward():
    ports = [f"--vdev=net_tack{i},port={name}" for i, name in enumerate(["41:00.0", "81:00.0"])]
    command = shlex.join(["dpdk-testpmd", "-l", "0,1", "--socket-mem=64,64", "-d", DRIVER, *ports,
                          "--", "--total-num-mbufs=4096", "--tx-first", "--stats-period=1"])
    # The two NICs share a hub, so the first packets circle for as long as it runs.
    script = (f"LD_LIBRARY_PATH={BUILD}/drivers stdbuf -oL {command} >log 2>&1 & "
              "until grep -Eq 'RX-packets: [0-9]{4}' log || ! kill -0 $!; do sleep 1; done; "
              "kill -INT $!; wait $!; status=$?; cat log; exit $status")
    done = run_in_guest({"testpmd": script})["testpmd"]
    totals = done.stdout.partition("Accumulated forward statistics")[2]
    assert done.returncode == 0 and totals, done.stdout
    assert int(re.search(r"RX-packets: (\d+)", totals)[1]) >= 1000
    assert re.findall(r"dropped: (\d+)", totals) == ["0", "0"]
