# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""One port over several rails, between stock testpmd processes."""

import ctypes
import os
import re
import struct
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from cxsim.machine import Machine
from support.captures import capture_file, frames_in
from support.guest import run_in_guest
from support.harness import BUILD, DRIVER, unique, wait_for

QUEUES = 4
FOUR_QUEUES = [f"--rxq={QUEUES}", f"--txq={QUEUES}", "--rxd=512", "--txd=512"]
NODES = "[0,1,1,0]"
SYS_PIDFD_GETFD = 438


def flow_of(frame):
    """Addresses, and the ports of whole TCP and UDP packets; other frames make one flow."""
    ether_type, ip = frame[12:14], frame[14:]
    if ether_type == b"\x08\x00":
        whole = ip[9] in (6, 17) and struct.unpack("!H", ip[6:8])[0] & 0x3fff == 0
        return ip[12:20], ip[9], whole and ip[(ip[0] & 15) * 4:][:4]
    if ether_type == b"\x86\xdd":
        return ip[8:40], ip[6], ip[6] in (6, 17) and ip[40:44]
    return None


def by_flow(packets):
    flows = defaultdict(list)
    for frame in packets:
        flows[flow_of(frame)].append(frame)
    return flows


def split_by_flow(capture, folder):
    """Writes a capture for each Tx queue, and returns their paths."""
    parts = [bytearray(capture.read_bytes()[:24]) for _ in range(QUEUES)]
    numbers = {}
    for frame in frames_in(capture):
        part = parts[numbers.setdefault(flow_of(frame), len(numbers)) % QUEUES]
        part += struct.pack("<IIII", 0, 0, len(frame), len(frame)) + frame
    paths = [folder / f"in{i}.pcap" for i in range(QUEUES)]
    for path, part in zip(paths, parts):
        path.write_bytes(part)
    return paths


def end(devargs, below=(), **options):
    """One end of two rails: its devargs, the ports below it, and options for its testpmd."""
    return SimpleNamespace(devargs=devargs, below=list(below), options=options, port=len(below))


def two_rails(kind, folder):
    """Returns the receiving end, which starts first, and the sending one."""
    if kind == "link":
        return [end(f"link={unique('a')}@0,link={unique('b')}@1")] * 2
    if kind == "nic":
        machine = Machine(folder)
        return [end("nic=mlx5_0,nic=mlx5_2", wrapper=machine.wrapper("--functions", 4)),
                end("nic=auto,block=[mlx5_0,mlx5_2]", wrapper=machine.joiner())]
    return [end("port=net_memif0@0,port=net_memif1@1",
                [f"net_memif{i},role={role},socket={folder}/{i},socket-abstract=no"
                 for i in range(2)])
            for role in ("server", "client")]


def start(testpmd, side, devargs, *others, args=()):
    return testpmd(*side.below, f"net_tack0,{side.devargs},{devargs}", *others,
                   args=[*FOUR_QUEUES, "--rss-ip", "--rss-udp", *args], **side.options)


def rails_up(app, port):
    state = app.telemetry(f"/tack/port,{port}")
    return [state[f"rail{i}"]["up"] for i in range(state["rails"])]


@pytest.mark.parametrize("steer, policy", [
    ("direct", "local"), ("handoff", "round_robin"),
    pytest.param("direct", "round_robin", marks=pytest.mark.full),
    pytest.param("handoff", "local", marks=pytest.mark.full),
])
@pytest.mark.parametrize("kind", ["link", "nic", "port"])
def test_a_capture_arrives_whole_each_flow_in_order_on_one_queue(testpmd, tmp_path, kind, steer,
                                                                 policy):
    capture = capture_file("web.pcap")
    inputs, expected = split_by_flow(capture, tmp_path), frames_in(capture)
    outputs = [tmp_path / f"out{i}.pcap" for i in range(QUEUES)]
    near, far = two_rails(kind, tmp_path)
    receiver = start(testpmd, near, f"steer={steer},rxq_node={NODES}",
                     "net_pcap0," + ",".join(f"tx_pcap={path}" for path in outputs))
    sender = start(testpmd, far, f"policy={policy},merge=sys,txq_node={NODES}",
                   "net_pcap0," + ",".join(f"rx_pcap={path}" for path in inputs))
    wait_for(lambda: rails_up(sender, far.port) == rails_up(receiver, near.port) == [1, 1], "rails")
    receiver.run("start")
    sender.run("set fwd io retry", "set burst tx delay 100 retry 1000000", "start")
    wait_for(lambda: receiver.xstats(near.port + 1)["tx_good_packets"] == len(expected), "packets")
    sent, received = sender.xstats(far.port), receiver.xstats(near.port)
    # DPDK's memif server can crash a process at its exit; see the limits in doc/rails.md.
    if kind == "port":
        receiver.run("stop", "port stop all", "port close all")
    else:
        receiver.quit()

    queues = [by_flow(frames_in(path)) for path in outputs]
    assert all(queues)
    assert sum(map(len, queues)) == len(by_flow(expected))
    assert {flow: got for queue in queues for flow, got in queue.items()} == by_flow(expected)

    on_rail_0 = (0, 3) if policy == "local" else (0, 2)
    assert sent["tx_rail0_packets"] == sum(len(frames_in(inputs[i])) for i in on_rail_0)
    assert received["rx_rail0_packets"] == sent["tx_rail0_packets"]
    paths = [received[f"rx_{path}_packets"] for path in ("local", "remote", "handoff")]
    assert sum(paths) == received["rx_good_packets"] == len(expected)
    assert received["rx_good_bytes"] == sum(map(len, expected))
    handed_off = steer == "handoff" or kind == "port"
    assert [count > 0 for count in paths] == [True, not handed_off, handed_off]


@pytest.mark.parametrize("inline", ["never", "always"])
def test_a_killed_peer_costs_only_what_was_in_flight(testpmd, inline):
    first, second = unique("a"), unique("b")
    sink = ["--forward-mode=rxonly", "--auto-start"]
    doomed = testpmd(f"net_tack0,link={first}", args=sink)
    spare = testpmd(f"net_tack0,link={second}", args=sink)
    sender = testpmd(f"net_tack0,link={first}@0,link={second}@1,txq_node=0,inline={inline}",
                     args=["--forward-mode=txonly", "--txd=512"])
    wait_for(lambda: rails_up(sender, 0) == [1, 1], "both rails")
    sender.run("start")
    wait_for(lambda: doomed.xstats(0)["rx_good_packets"] > 10000, "traffic")

    # Once it has stopped polling, what it took is known exactly.
    doomed.run("stop")
    taken = doomed.xstats(0)["rx_good_packets"]
    wait_for(lambda: sender.xstats(0)["tx_rail0_packets"] > taken, "packets in flight")
    assert spare.xstats(0)["rx_good_packets"] == 0
    doomed.kill()
    wait_for(lambda: spare.xstats(0)["rx_good_packets"] > 10000, "the move")
    assert sender.link_is_up(0)

    heir = testpmd(f"net_tack0,link={first}", args=sink)
    wait_for(lambda: heir.xstats(0)["rx_good_packets"] > 10000, "the return")
    sender.run("stop")
    sent = sender.xstats(0)
    assert sent["tx_rail_moves"] == 2
    assert 0 < sent["tx_flushed_drops"] == sent["tx_errors"]
    wait_for(lambda: taken + sum(app.xstats(0)["rx_good_packets"] for app in (spare, heir))
             == sent["tx_good_packets"] - sent["tx_errors"], "every packet to be accounted for")


@pytest.fixture
def keep_sockets():
    """Keeps a process's sockets open, as a child would, or the kernel while it frees the memory."""
    kept = []

    def keep(pid):
        kept.append(process := os.pidfd_open(pid))
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if link.is_socket():
                kept.append(ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, process, int(link.name), 0))
        if max(kept[1:]) < 0:
            pytest.skip("needs pidfd_getfd")

    yield keep
    for descriptor in kept:
        if descriptor >= 0:
            os.close(descriptor)


def test_a_busy_peer_is_seen_to_die_before_its_socket_closes(testpmd, keep_sockets):
    name = unique("a")
    doomed = testpmd(f"net_tack0,link={name}", args=["--forward-mode=rxonly", "--auto-start"])
    sender = testpmd("net_null0", f"net_tack0,link={name}@0,port=net_null0@1,txq_node=0",
                     args=["--forward-mode=txonly", "--txd=512"])
    wait_for(lambda: rails_up(sender, 1) == [1, 1], "both rails")
    sender.run("start")
    wait_for(lambda: doomed.xstats(0)["rx_good_packets"] > 10000, "traffic")
    keep_sockets(doomed.process.pid)
    doomed.kill()
    wait_for(lambda: sender.xstats(1)["tx_rail1_packets"] > 0, "the move")
    sent = sender.xstats(1)
    assert sent["tx_flushed_drops"] == sent["tx_errors"] <= 2048


@pytest.mark.parametrize("devargs, rails", [
    ("nic=auto", [("mlx5_0", 0), ("mlx5_2", 1)]),
    ("nic=auto,merge=phb", [("mlx5_0", 0), ("mlx5_1", 0), ("mlx5_2", 1), ("mlx5_3", 1)]),
    ("nic=auto,allow=[cxsim1, c3:00.0]", [("mlx5_1", 0), ("mlx5_3", 1)]),
    ("group=[mlx5_3],group=[mlx5_0,mlx5_1]", [("mlx5_3", 0), ("mlx5_0", 1), ("mlx5_1", 1)]),
])
def test_nics_are_chosen_by_topology(testpmd, tmp_path, devargs, rails):
    app = testpmd(f"net_tack0,{devargs}", wrapper=Machine(tmp_path).wrapper("--functions", 4))
    port = app.telemetry("/tack/port,0")
    assert [(port[f"rail{i}"]["name"], port[f"rail{i}"]["node"])
            for i in range(port["rails"])] == rails


def test_a_nic_that_is_not_there_is_named(testpmd, tmp_path):
    app = testpmd("net_tack0,allow=[mlx5_0,mlx5_9]", "net_null0",
                  wrapper=Machine(tmp_path).wrapper())
    assert re.search(r"net_tack0: nic=auto: .*mlx5_9", app.output())


def test_a_nic_whose_link_falls_is_left_and_returned_to(testpmd, tmp_path):
    machine = Machine(tmp_path)
    app = testpmd("net_tack0,nic=mlx5_0,nic=mlx5_2,txq_node=1", args=["--forward-mode=txonly"],
                  wrapper=machine.wrapper("--functions", 4, "--sink"))
    app.run("start")
    for change, rail in [("--link-up", 1), ("--link-down", 0), ("--link-up", 1), ("--remove", 0)]:
        machine.change(change, 2)
        wait_for(lambda: app.telemetry("/tack/port,0")["txq0"]["rail"] == rail, change)
        before = app.xstats(0)[f"tx_rail{rail}_packets"]
        wait_for(lambda: app.xstats(0)[f"tx_rail{rail}_packets"] > before + 2000, "traffic")
    app.quit()


@pytest.mark.full
def test_on_two_real_nodes_each_lcore_uses_its_own_nic_and_memory():
    rails = "port=0000:41:00.0,port=0000:81:00.0"
    program = BUILD / "app/test/port/two-nodes"
    done = run_in_guest({
        "both": f"{program} -l 0,1 --in-memory --iova-mode=pa --vdev net_tack0,{rails}",
        "no memory on node 0":
            f"echo quit | LD_LIBRARY_PATH={BUILD}/drivers dpdk-testpmd --lcores '(0,1)@1' "
            f"--no-pci --socket-mem 0,128 --legacy-mem -d {DRIVER} --vdev net_tack0,link=a@0 "
            "-- -i --total-num-mbufs=4096",
    })
    assert re.findall(r"(?m)^queue .*", done["both"].stdout) == [
        f"queue {n}: Rx node {n} polls rail {n} in memory on node {n}; "
        f"Tx node {n} sent 32 by the NIC on node {n} from memory on node {n}"
        for n in range(2)], done["both"]
    assert done["no memory on node 0"].returncode == 0, done["no memory on node 0"]
    assert "Configuring Port 0 (socket 1)" in done["no memory on node 0"].stdout
