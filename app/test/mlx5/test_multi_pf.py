# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""A Multi-PF card: which function a port takes, and queues that each have a node."""

import json
import re
import subprocess

import pytest

from cxsim.machine import Machine, cxsim, upstream
from support.harness import BUILD, TIMEOUT, wait_for

TOPO = BUILD / "app/tack-topo"
OURS = {"program": BUILD / "app/tack-testpmd"}


def test_a_port_takes_the_function_that_has_the_interface(testpmd, tmp_path):
    machine = Machine(tmp_path)
    pmd = testpmd("net_tack0,nic=auto", "net_tack1,nic=mlx5_3", eal=["--no-pci"], **OURS,
                  wrapper=machine.wrapper("--multi-pf"))
    for port in 0, 1:
        why = f"mlx5_{port} and mlx5_{port + 2} are one Multi-PF port; only mlx5_{port} has"
        assert why in pmd.output()
        shown = pmd.run(f"show port {port} tack")
        assert why in shown and f"mlx5_{port} (cxsim{port})" in shown and "Rail 1" not in shown
    pmd.run("start tx_first")
    wait_for(lambda: pmd.xstats(0)["rx_good_packets"] > 200, "packets to go round")
    assert "mlx5_2: it is the silent half of mlx5_0" in pmd.run(
        "port attach net_tack2,allow=mlx5_2")


def test_tack_topo_explains_the_card():
    text = cxsim("--multi-pf", "--dual-port", "--", TOPO).stdout
    assert "--vdev net_tack0,nic=mlx5_0\n" in text and "silent half of mlx5_1" in text
    assert "port=net_af_xdp0@[0,1]" in text and "iface=cxsim0" in text
    nics = json.loads(cxsim("--multi-pf", "--dual-port", "--", TOPO, "--json").stdout)["nics"]
    assert [nic["primary"] for nic in nics] == [None, None, "mlx5_0", "mlx5_1"]
    assert cxsim("--multi-pf", "--", TOPO, "--near", "node:1").stdout == "mlx5_0\n"


@pytest.mark.parametrize("old, new, silent", [
    ("", "", 2), ("15b3:1017", "15b3:1018", 0), ('c2:00.0"', 'c2:00.1"', 1),
    (r'(name="mlx5_3".*\n.*)5501', r"\g<1>5503", 1),
], ids=["multi-pf", "virtual", "other port", "other card"])
def test_only_a_ports_own_second_function_is_silent(old, new, silent, tmp_path):
    xml = cxsim("--multi-pf", "--", "sh", "-c", 'cat "$HWLOC_XMLFILE"').stdout
    (tmp_path / "machine.xml").write_text(re.sub(old, new, xml))
    text = subprocess.check_output([TOPO, "-i", tmp_path / "machine.xml"], text=True,
                                   timeout=TIMEOUT)
    assert text.count("silent half") == silent


@pytest.mark.parametrize("places, nodes, remote", [
    ("[0,1]", "[1,1,0,0]", False),
    pytest.param("[0,1]", "[0,1,0,1]", False, marks=pytest.mark.full),
    pytest.param("0", "[0,1,0,1]", True, marks=pytest.mark.full),
])
def test_no_packet_is_remote_with_a_node_for_each_queue(testpmd, tmp_path, places, nodes, remote):
    """The device does the RSS, and each flow must still reach the queue that the table names."""
    vdev = f"net_tack0,port=c0:00.0@{places},rxq_node={nodes},txq_node={nodes}"
    pmd = testpmd(vdev, "net_tack1,nic=auto", eal=upstream(0), **OURS,
                  wrapper=Machine(tmp_path).wrapper("--multi-pf"),
                  args=["--rxq=4", "--txq=4", "--rxd=256", "--rss-udp", "--txonly-multi-flow",
                        "--forward-mode=rxonly"])
    wait_for(lambda: pmd.link_is_up(1) and pmd.link_is_up(2), "the link")
    assert vdev.split(",rxq")[0] + "," in pmd.run("show port 1 tack devargs")
    pmd.run("set verbose 1", "start tx_first")
    wait_for(lambda: pmd.xstats(1)["rx_good_packets"] == 128, "the packets")
    pmd.run("stop")
    seen = [found for burst in re.split(r"(?=port \d/queue)", pmd.output())
            if burst.startswith("port 1/")
            for found in re.findall(r"RSS hash=0x(\w+) - RSS queue=0x(\w)", burst)]
    assert len(seen) > 64 and all(int(hashed, 16) % 4 == int(queue) for hashed, queue in seen)
    counts = pmd.xstats(1)
    assert counts["tx_good_packets"] == 128 and counts["rx_handoff_packets"] == 0
    assert (counts["rx_remote_packets"] > 0, counts["tx_remote_packets"] > 0) == (remote, remote)
