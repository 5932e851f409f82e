# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""What DPDK's own mlx5 driver makes of a Multi-PF card, of pause, and of isolation."""

import pytest

from cxsim.machine import Machine, upstream
from support.harness import wait_for


@pytest.mark.full
def test_only_the_first_function_of_a_multi_pf_port_reaches_the_cable(testpmd, tmp_path):
    machine = Machine(tmp_path)
    pmd = testpmd(wrapper=machine.wrapper("--multi-pf"), eal=upstream(0, 1, 2))
    assert "Configuring Port 1" in pmd.output() and "Configuring Port 2" not in pmd.output()
    pmd.run("start tx_first")
    wait_for(lambda: machine.counters(1)["rx_packets"] > 100, "packets to go round")


@pytest.mark.full
def test_upstream_sets_pause_and_isolates(testpmd, tmp_path):
    machine = Machine(tmp_path)
    pmd = testpmd(wrapper=machine.wrapper(), eal=upstream(0, 1),
                  args=["--flow-isolate-all", "--forward-mode=rxonly"])
    assert "Rx pause: on" in pmd.run("show port 0 flow_ctrl")
    shown = pmd.run("set flow_ctrl rx off 0", "show port 0 flow_ctrl")
    assert "Rx pause: off" in shown and "Tx pause: on" in shown
    pmd.run("flow create 1 ingress pattern eth / ipv4 / udp / end actions queue index 0 / end",
            "start tx_first")
    machine.expect(0, rx_no_rule=32)
    wait_for(lambda: pmd.xstats(1)["rx_good_packets"] == 32, "the rule's packets")
