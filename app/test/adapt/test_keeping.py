# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""What a port has learned can be explained, held and started again: on a link and on cxsim."""

import re

import pytest

from cxsim.machine import Machine
from support.harness import BUILD, unique, wait_for

OPTIONS = {"program": BUILD / "app/tack-testpmd", "eal": ["--no-pci"]}
# On loopback one lcore is both ends, and a pointer saves it one copy of a jumbo frame.
JUMBO = ["--mbuf-size=9344", "--max-pkt-len=9018", "--txpkts=9000", "--total-num-mbufs=8192"]
TWO_QUEUES = ["--rxq=2", "--txq=2", "--disable-rss"]

pytestmark = pytest.mark.skipif(not (BUILD / "app/testpmd").is_dir(),
                                reason="the build had no DPDK source tree")


def devargs_of(app):
    return re.search(r"(?m)^net_tack0\S*", app.run("show port 0 tack devargs"))[0]


def queues_of(app, field):
    port = app.telemetry("/tack/port,0")
    return [port[f"txq{queue}"][field] for queue in range(port["tx_queues"])]


def inlined_of_a_burst(app):
    """On each queue, of 32 packets."""
    before = queues_of(app, "inline_packets")
    sent = sum(queues_of(app, "packets"))
    app.run("set fwd rxonly", "start tx_first", "stop")
    assert sum(queues_of(app, "packets")) == sent + 32 * len(before)
    return [now - then for now, then in zip(queues_of(app, "inline_packets"), before)]


def learn_pointers(app):
    wait_for(lambda: app.link_is_up(0), "the link")
    app.run("start tx_first 2")
    wait_for(lambda: queues_of(app, "setting") == ["pointer"], "pointers")


def test_why_gives_each_rungs_figures_and_the_gain(testpmd):
    app = testpmd("net_tack0", args=JUMBO, **OPTIONS)
    assert "has not sent enough" in app.run("show port 0 tack why")
    learn_pointers(app)

    def measured():
        why = app.telemetry("/tack/why,0")
        rungs = {why[f"rung{i}"]["name"]: why[f"rung{i}"] for i in range(why["rungs"])}
        return why["setting"] == "pointer" and rungs and rungs["inline"]["trials"] > 0 and \
            rungs["inline"]["cycles_per_packet"] > 0 and why["trial_share_per_mille"] > 0 and \
            rungs["pointer"]["packets_per_second"] > 0 and (why, rungs)

    why, rungs = wait_for(measured, "a trial of inline")
    assert [name for name in rungs if rungs[name]["best"]] == ["pointer"]
    assert (why["rate_gain_per_mille"], why["mean_bytes"], why["queues"]) == (1000, 9000, 1)
    shown = app.run("stop", "show port 0 tack why")
    assert re.search(r"\* \w+ +[\d.]+ +[\d.]+ +\d+", shown)
    assert "Gain over inline=never" in shown and "Trials take" in shown


def test_what_was_learned_survives_new_queues(testpmd):
    app = testpmd("net_tack0", args=JUMBO, **OPTIONS)
    learn_pointers(app)
    app.run("stop")
    before = queues_of(app, "setting"), app.telemetry("/tack/history,0")["decisions"]
    app.run("port stop 0", "port config all txd 512", "port start 0")
    assert (queues_of(app, "setting"), app.telemetry("/tack/history,0")["decisions"]) == before


def test_changes_of_rung_and_link_are_traced(testpmd, tmp_path):
    app = testpmd("net_tack0", args=JUMBO, program=OPTIONS["program"],
                  eal=["--no-pci", "--trace=pmd.net.tack", f"--trace-dir={tmp_path}"])
    learn_pointers(app)
    app.quit()
    events = b"".join(path.read_bytes() for path in tmp_path.glob("*/channel*"))
    assert re.search(rb"(inline|streamed)\0+pointer\0+(faster|cheaper)\0", events)
    number = int(re.search(r'id = (\d+);\s*name = "pmd.net.tack.link"',
                           next(tmp_path.glob("*/metadata")).read_text())[1])
    # An event's number, then port 0, rail 0 and up.
    assert number.to_bytes(2, "little") + bytes(4) + b"\1" in events


@pytest.mark.parametrize("rail, setting, inlined", [
    ("share=1", "pointer", 0),
    ("nic=mlx5_0", "quarter_to76", 8),
])
def test_the_printed_devargs_start_the_same_port(testpmd, tmp_path, rail, setting, inlined):
    def start(devargs):
        wrapper = Machine(tmp_path).wrapper("--sink") if "nic" in rail else ()
        app = testpmd(devargs, args=TWO_QUEUES, wrapper=wrapper, **OPTIONS)
        wait_for(lambda: app.link_is_up(0), "the link")
        return app

    app = start(f"net_tack0,{rail},rx_drop=on")
    wait_for(lambda: inlined_of_a_burst(app) == [32, 32], "the setting for a trickle")
    learned = queues_of(app, "setting")[1]
    app.run(f"set port 0 tack txq 0 inline {setting}", "set port 0 tack inline hold",
            "set port 0 tack compression off", "set port 0 tack rxq 1 node 0")
    line = devargs_of(app)
    assert f",{rail},inline=[{setting},{learned}],cqe_comp=0,rxq_node=[auto,0],rx_drop=1" in line
    assert inlined_of_a_burst(app) == [inlined, 32]
    address = app.run("show port 0 macs")
    app.quit()

    again = start(line)
    assert devargs_of(again) == line and again.run("show port 0 macs") == address
    assert queues_of(again, "mode") == queues_of(again, "setting") == [setting, learned]
    assert inlined_of_a_burst(again) == [inlined, 32]


def test_the_printed_devargs_name_every_rail(testpmd, tmp_path):
    app = testpmd(f"net_tack0,link={unique('a')}@1,nic=auto,merge=none,policy=round-robin,"
                  "steer=hand-off,lend=yes,inline=[lent,to140],txq_node=1",
                  wrapper=Machine(tmp_path).wrapper("--functions=4"), args=TWO_QUEUES, **OPTIONS)
    line = devargs_of(app)
    assert re.fullmatch(r"net_tack0,link=a\S+@1,nic=mlx5_0@0,nic=mlx5_2@1,lend=1,"
                        r"inline=\[lent,to140\],txq_node=1,policy=round_robin,merge=none,"
                        r"steer=handoff,mac=\S+", line)
    app.quit()
    assert devargs_of(testpmd(line, wrapper=Machine(tmp_path).wrapper("--functions=4"),
                              args=TWO_QUEUES, **OPTIONS)) == line


def test_the_port_is_not_shown_as_auto_after_a_hold(testpmd):
    app = testpmd("net_tack0", **OPTIONS)
    app.run("set port 0 tack inline hold")
    assert [app.telemetry("/tack/port,0")["inline_mode"]] == queues_of(app, "mode") != ["auto"]


def test_a_setting_of_another_rail_is_refused(testpmd):
    app = testpmd("net_tack0", **OPTIONS)
    assert "inline cannot be 'to76'" in app.run("port attach net_tack1,inline=to76")
