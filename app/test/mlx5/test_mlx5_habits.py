# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""What users of DPDK's mlx5 driver rely on: its devargs, isolation, dumps, counters and pause."""

import os
import re

import pytest

from cxsim.machine import Machine, upstream
from support.harness import BUILD, DRIVER, TIMEOUT, Console, wait_for

PASTED = "mprq_en=1,rxqs_min_mprq=1,rxq_pkt_pad_en=1,txq_inline_mpw=128,dv_flow_en=0"
PORTS = ["net_tack0,nic=mlx5_0", "net_tack1,nic=mlx5_1"]
OURS = {"program": BUILD / "app/tack-testpmd", "eal": ["--no-pci"]}
UDP = "pattern eth / ipv4 / udp / end"


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def rule(text, port=1):
    return f"flow create {port} ingress {text} / end"


def test_pasted_devargs_forward(testpmd, machine):
    pmd = testpmd(*(f"{port},{PASTED}" for port in PORTS), wrapper=machine.wrapper(), **OURS)
    assert "do nothing here: dv_flow_en, rxq_pkt_pad_en, rxqs_min_mprq\n" in pmd.output()
    assert "net_tack0,nic=mlx5_0,mprq=1,inline=128" in pmd.run("show port 0 tack devargs")
    pmd.run("start tx_first")
    wait_for(lambda: pmd.xstats(0)["rx_good_packets"] > 200, "packets to go round")
    card = machine.counters(0)
    assert card["rx_strides"] > 0 and card["empw_inline"] > 0 and card["empw_pointer"] == 0


@pytest.mark.parametrize("more", ["", pytest.param(",steer=handoff", marks=pytest.mark.full)])
def test_an_isolated_port_leaves_the_rest_to_the_kernel(testpmd, machine, more):
    pmd = testpmd(*(f"{port},{PASTED}{more}" for port in PORTS), wrapper=machine.wrapper(), **OURS,
                  args=["--flow-isolate-all", "--forward-mode=rxonly", "--rxq=2", "--txq=2"])
    pmd.run(rule("pattern eth / ipv4 / tcp / end actions queue index 0", 0),
            rule(f"{UDP} actions queue index 1"), "start tx_first")
    machine.expect(0, rx_no_rule=64)
    wait_for(lambda: pmd.xstats(1)["rx_q1_packets"] == 64, "the rule's packets")
    assert pmd.xstats(0)["rx_good_packets"] == 0
    refusal = pmd.run(rule("pattern eth / ipv4 ttl is 1 / end actions queue index 0"))
    assert "must run on the card, but verbs cannot match the TTL" in refusal
    assert "has 1 rule, and is isolated" in pmd.run("flow dump 1 all")
    pmd.run("stop", "flow flush 1", "start tx_first")
    machine.expect(1, rx_no_rule=64)


def test_the_dump_and_the_log_say_where_rules_run(testpmd, machine):
    pmd = testpmd(PORTS[0], f"{PORTS[1]},link=dumped{os.getpid()}", wrapper=machine.wrapper(),
                  **OURS, args=["--forward-mode=rxonly", "--rxq=2", "--txq=2"])

    def places(which="all"):
        return re.findall(r"nic=mlx5_1: (.*)", pmd.run(f"flow dump 1 {which}"))

    assert "software" not in pmd.run(rule(f"{UDP} actions queue index 1"))
    assert places() == ["on the card"]
    assert "Rule 0: priority 0, eth / ipv4 / udp, queue 1\n" in pmd.run("flow dump 1 all")
    assert ": in software: only a nic= rail" in pmd.run("flow dump 1 all")
    pmd.run("start tx_first")
    wait_for(lambda: pmd.xstats(1)["rx_q1_packets"] == 64, "the rule's packets")
    assert pmd.xstats(1)["rx_handoff_packets"] == 0

    assert "drop, mark and count in software, since verbs cannot count" in pmd.run(
        rule("pattern eth / ipv6 / end actions drop / count"))
    assert places() == ["on the card", "placed on the card, with drop, mark and count in "
                        "software: verbs cannot count"]
    ttl = "verbs cannot match the TTL or the hop limit"
    assert f"rules run in software, since {ttl}" in pmd.run(
        rule("pattern eth / ipv4 ttl is 1 / end actions drop"))
    assert places("rule 0") == [f"in software, because of rule 2: {ttl}"]
    assert places("rule 2") == [f"in software: {ttl}"]
    pmd.run("flow flush 1")
    machine.change("--flows=0")
    pmd.run(rule(f"{UDP} actions queue index 1"))
    assert places() == ["in software: the card has refused their flows"]


def test_the_cards_counters_are_kept_apart_for_each_rail(testpmd, machine):
    pmd = testpmd("net_tack0,nic=mlx5_0", "net_tack1,nic=mlx5_3,nic=mlx5_1", **OURS,
                  wrapper=machine.wrapper("--lossy", "--functions=4"),
                  args=["--rxd=64", "--portlist=0", "--forward-mode=rxonly"])
    wait_for(lambda: pmd.link_is_up(0), "the link")

    def counts(*names):
        now = pmd.xstats(1)
        return [now[name] for name in names]

    pmd.run("start tx_first 4", "stop")
    wait_for(lambda: counts("rx_out_of_buffer") == [96], "the ring to overflow")
    # The first frame fails the queue, which nothing polls, and the port discards the rest.
    pmd.run("port stop 1", "port start 1")
    machine.change("--rx-error", "1:0:4")
    pmd.run("start tx_first", "stop")
    wait_for(lambda: counts("rx_discards_phy") == [31], "the port's discards")
    assert counts("rx_rail1_out_of_buffer", "rx_rail1_discards_phy", "rx_rail0_out_of_buffer",
                  "rx_rail0_discards_phy", "rx_no_buffer_drops") == [96, 31, 0, 0, 127]
    assert "no buffer for 96, and its port discarded 31" in pmd.run("show port 1 tack")
    assert pmd.telemetry("/tack/port,1")["rail1"]["rx_out_of_buffer"] == 96
    pmd.run("clear port xstats 1")
    assert counts("rx_out_of_buffer", "rx_rail1_discards_phy") == [0, 0]


def pause_of(pmd, port=0):
    return re.findall(r"x pause: (\w+)", pmd.run(f"show port {port} flow_ctrl"))


def test_pause_is_set_and_put_back_even_after_a_kill(testpmd, machine, tmp_path):
    with Console(tmp_path / "keeper.log", [*machine.wrapper(), "cat"]):
        wait_for(machine.control.exists, "cxsim")
        first = testpmd(PORTS[0], **OURS, wrapper=[*machine.joiner(), "sh", "-c",
                                                   'echo "pid $$"; exec "$@"', "-"])
        assert "Firmware-version: 16.35.0000\n" in first.run("show port info 0")
        assert pause_of(first) == ["on", "on"]
        first.run("set flow_ctrl rx off 0")
        assert "no autoneg" in first.run("set flow_ctrl autoneg on 0")
        assert pause_of(first) == ["off", "on"]
        os.kill(int(re.search(r"pid (\d+)", first.output())[1]), 9)
        first.process.wait(TIMEOUT)

        second = testpmd(PORTS[0], **OURS, wrapper=machine.joiner())
        assert pause_of(second) == ["on", "on"]
        second.run("set flow_ctrl tx off 0")
        second.quit()
        judge = testpmd("net_tack0,port=c0:00.0", "net_tack1", wrapper=machine.joiner(),
                        eal=["-d", DRIVER, *upstream(0, 1)], args=["--disable-device-start"])
        assert "Firmware-version: 16.35.0000\n" in judge.run("show port info 2")
        assert "Firmware-version: not available" in judge.run("show port info 3")
        assert "cannot share its NIC with the kernel" in judge.run("flow isolate 2 1")
        judge.run("port close 2")
        assert pause_of(judge) == ["on", "on"]


@pytest.mark.full
def test_pause_needs_net_admin(testpmd, machine):
    pmd = testpmd(PORTS[0], wrapper=machine.wrapper("--no-net-admin"), **OURS)
    assert "first run: ethtool -A cxsim0 rx off tx on" in pmd.run("set flow_ctrl rx off 0")
    assert pause_of(pmd) == ["on", "on"]
