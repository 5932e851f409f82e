# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""A NIC on each socket: steer=local on ConnectX and port= rails, and what reports say of it."""

import os
import subprocess

import pytest

from cxsim.machine import Machine, upstream
from support.harness import BUILD, DRIVER, TIMEOUT, unique, wait_for

QUEUES = 8
EVEN, UNEVEN = "[0,0,0,0,1,1,1,1]", "[0,0,0,1,1,1,1,1]"


def test_the_cases_of_steer_local_hold_on_connectx(tmp_path):
    done = subprocess.run(
        [*Machine(tmp_path).wrapper("--functions", 4), BUILD / "app/test/test-local",
         "nic=mlx5_0,nic=mlx5_2", "nic=mlx5_1,nic=mlx5_3"],
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=3 * TIMEOUT,
        env={**os.environ, "CMOCKA_TEST_ABORT": "1"})
    assert done.returncode == 0, done.stdout[-3000:]


# DPDK's mlx5 has a table of only eight entries, which three queues cannot share evenly.
@pytest.mark.parametrize("kind, nodes", [("nic", EVEN), ("port", EVEN), ("port", UNEVEN)])
def test_nothing_crosses_until_a_cable_is_pulled(testpmd, tmp_path, kind, nodes):
    machine = Machine(tmp_path)
    port, rails, eal = ((0, "nic=mlx5_0,nic=mlx5_2", ["--no-pci"]) if kind == "nic" else
                        (2, "port=c0:00.0,port=c2:00.0", upstream(0, 2)))
    receiver = testpmd(f"net_tack0,{rails},steer=local,rxq_node={nodes}", eal=[*eal, "-d", DRIVER],
                       args=[f"--rxq={QUEUES}", "--rxd=256", "--rss-udp", "--forward-mode=rxonly",
                             f"--txq={QUEUES}", "--txd=64"],
                       wrapper=machine.wrapper("--functions", 4))
    sender = testpmd("net_tack0,nic=mlx5_1,nic=mlx5_3,txq_node=[0,1]", wrapper=machine.joiner(),
                     args=["--rxq=2", "--txq=2", "--forward-mode=rxonly", "--txonly-multi-flow"])
    wait_for(lambda: receiver.link_is_up(port) and sender.link_is_up(0), "the link")
    receiver.run(f"set promisc {port} on", "start")

    def exchange(up):
        """Sends 512 packets of many flows from each Tx queue; returns the receiver's counts."""
        for app, number in (receiver, port), (sender, 0):
            wait_for(lambda: app.telemetry(f"/tack/port,{number}")["rail1"]["up"] == up, "rail 1")
        receiver.run(f"clear port xstats {port}")
        sender.run("set fwd rxonly", "start tx_first 16", "stop")
        wait_for(lambda: receiver.xstats(port)["rx_good_packets"] == 1024, "the packets")
        counts = receiver.xstats(port)
        assert all(counts[f"rx_q{queue}_packets"] > 0 for queue in range(QUEUES)), counts
        return [counts[f"rx_{name}_packets"] for name in ("rail1", "remote", "handoff")]

    assert exchange(up=1) == [512, 0, 0]
    machine.change("--link-down", 2)
    on_rail_1, remote, handed_off = exchange(up=0)
    assert on_rail_1 == handed_off == 0 < remote
    machine.change("--link-up", 2)
    assert exchange(up=1) == [512, 0, 0]


def test_why_says_what_to_change_and_devargs_keep_it(testpmd):
    rails = f"link={unique('a')}@100,link={unique('b')}@101"
    app = testpmd(f"net_tack0,{rails},rxq_node=[100,101]", f"net_tack1,{rails},steer=local",
                  program=BUILD / "app/tack-testpmd", eal=["--no-pci"], args=["--rxq=2", "--txq=2"])
    advice = "With steer=direct each rail feeds the Rx queues of every node: use steer=local"
    wait_for(lambda: advice in app.telemetry("/tack/why,0")["crossings"], "both rails")
    lines = app.telemetry("/tack/why,0,1")["crossings"]
    assert len(lines) == 3 and lines[2].endswith("the rail on 101: create a pool there")
    assert "Sockets:\n" + "".join(f"  {line}.\n" for line in lines) in app.run(
        "show port 0 tack why")
    assert ",steer=local" in app.run("show port 1 tack devargs")
    assert " steer=local " in app.run("show port 1 tack")


@pytest.mark.parametrize("queues", [48, 64])
def test_telemetry_s_xstats_begin_with_what_matters_most(testpmd, queues):
    app = testpmd(f"net_tack0,link={unique('a')},link={unique('b')}",
                  args=[f"--rxq={queues}", f"--txq={queues}", "--rxd=64", "--txd=64"])
    everything, shown = app.xstats(0), list(app.telemetry("/ethdev/xstats,0"))
    of_queues = [f"{way}_q{queue}_{count}" for count in ("packets", "bytes")
                 for way in ("rx", "tx") for queue in range(queues)]
    totals = [name for name in everything if not name[4].isdigit()]
    assert shown[:len(totals) + len(of_queues)] == (totals + of_queues)[:256]
    assert f"tx_q{queues - 1}_packets" in shown
    assert {f"rx_q{queues - 1}_mini_cqes", f"tx_q{queues - 1}_flushed_drops"} < everything.keys()
