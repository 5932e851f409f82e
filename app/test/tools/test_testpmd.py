# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Tack's commands, typed at a real tack-testpmd."""

import re
import time

import pytest

from support.harness import BUILD, TOP, Testpmd, unique, wait_for

PROGRAM = BUILD / "app/tack-testpmd"
# There is no -d, since the driver is linked in.
OPTIONS = {"program": PROGRAM, "eal": ["--no-pci"]}
TWO_QUEUES = ["--rxq=2", "--txq=2"]

pytestmark = pytest.mark.skipif(not (BUILD / "app/testpmd").is_dir(),
                                reason="the build had no DPDK source tree")


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """Port 0 is a loopback port that no test changes for good, and port 1 is not Tack's."""
    with Testpmd(tmp_path_factory.mktemp("idle"), "net_tack0", "net_null0", args=TWO_QUEUES,
                 **OPTIONS) as app:
        yield app


def table(app, title):
    """The rows of "show port 0 tack" below a title, by column."""
    lines = app.run("show port 0 tack").splitlines()
    at = next(i for i, line in enumerate(lines) if line.startswith(title))
    columns = lines[at].split()[1:]
    return [dict(zip(columns, line.replace(" (set)", "(set)").split()))
            for line in lines[at + 1:at + 3]]


def two_rails(testpmd):
    """Two processes, with queue 0 on node 0 and queue 1 on node 1, and a link on each node."""
    devargs = f"net_tack0,link={unique('a')}@0,link={unique('b')}@1,rxq_node=[0,1],txq_node=[0,1]"
    ends = [testpmd(devargs, args=[*TWO_QUEUES, "--disable-rss"], **OPTIONS) for _ in range(2)]
    for end in ends:
        wait_for(lambda: end.run("show port 0 tack").count(", up: process") == 2, "both rails")
        end.run("set fwd io retry", "set burst tx delay 100 retry 1000000", "set txpkts 1000")
    return ends


def grows(app, name, by=256):
    """Waits for an xstat to grow, and returns how all of them have."""
    before = app.xstats(0)

    def grown():
        now = app.xstats(0)
        return now[name] >= before[name] + by and {key: now[key] - before[key] for key in now}

    return wait_for(grown, f"more {name}")


def only(app, name, other):
    """Waits for a stretch in which one xstat grows and another does not."""
    wait_for(lambda: grows(app, name)[other] == 0, f"{name} without {other}")


def test_changes_under_load_take_effect_and_lose_nothing(testpmd):
    app, peer = two_rails(testpmd)
    peer.run("start")
    app.run("start tx_first 4")
    pointers = ("tx_pointer_packets", "tx_inline_packets")
    copies = pointers[::-1]
    for mode, names in [("never", pointers), ("always", copies), ("999", pointers),
                        ("1000", copies), ("NEVER", pointers), ("stream", copies)]:
        app.run(f"set port 0 tack inline {mode}")
        only(app, *names)
        assert [row["mode"] for row in table(app, "Tx queue")] == [mode.lower()] * 2

    app.run("set port 0 tack txq 1 inline never")
    only(app, "tx_q1_pointer_packets", "tx_q1_inline_packets")
    only(app, "tx_q0_inline_packets", "tx_q0_pointer_packets")
    assert [row["setting"] for row in table(app, "Tx queue")] == ["stream", "never"]
    app.run("set port 0 tack inline auto")

    assert "cqe_comp=0" in app.run("set port 0 tack compression off", "show port 0 tack")
    only(app, "rx_full_cqes", "rx_mini_cqes")
    assert "cqe_comp=1" in app.run("set port 0 tack compression on", "show port 0 tack")
    grows(app, "rx_mini_cqes")

    app.run("set port 0 tack rxq 1 node 0", "set port 0 tack txq 1 node 0")
    assert [(row["node"], row["rails"][0]) for row in table(app, "Rx queue")][1] == ("0(set)", "0")
    assert table(app, "Tx queue")[1]["node"] == "0(set)"
    grows(app, "rx_q1_packets")
    app.run("set port 0 tack txq 1 node auto")
    assert "(set)" not in table(app, "Tx queue")[1]["node"]

    # The first bursts are still going round; collect them.
    app.run("stop", "set fwd rxonly", "start")
    sent = app.xstats(0)["tx_good_packets"]
    wait_for(lambda: app.xstats(0)["rx_good_packets"] == sent, "every packet to come back")
    for end in app, peer:
        counts = end.xstats(0)
        assert counts["rx_good_packets"] == counts["tx_good_packets"] == sent
        assert [name for name in counts if name.endswith("_drops") and counts[name] != 0] == []


def test_a_rail_goes_down_and_up(testpmd):
    app, peer = two_rails(testpmd)
    peer.run("set fwd rxonly", "start")
    app.run("set fwd txonly", "start")
    grows(app, "tx_rail1_packets")
    shown = app.run("set port 0 tack rail 1 down", "show port 0 tack")
    assert re.search(r"Rail 1: .*, down: the application has set the rail down", shown)
    assert re.search(rf"Rail 0: .*, up: process {peer.process.pid} ", shown)
    only(app, "tx_rail0_packets", "tx_rail1_packets")
    grows(app, "tx_q1_packets")
    assert table(app, "Tx queue")[1]["rail"] == "0"
    app.run("set port 0 tack rail 1 up")
    grows(app, "tx_rail1_packets")


def test_the_reports(testpmd):
    began = time.time()
    app = testpmd("net_tack0", f"net_tack1,link={unique('alone')}",
                  args=[*TWO_QUEUES, "--portmask=1"], **OPTIONS)
    assert re.search(r"Rail 0: link=alone.*, down: .*peer", app.run("show port 1 tack"))

    wait_for(lambda: app.link_is_up(0), "the link")
    app.run("set port 0 tack inline always", "start tx_first")
    grows(app, "tx_good_packets")
    app.run("stop")
    counts, received, sent = app.xstats(0), table(app, "Rx queue")[0], table(app, "Tx queue")[0]
    assert (int(sent["packets"]), sent["inline"]) == (counts["tx_q0_packets"], "100.0%")
    share = counts["rx_q0_mini_cqes"] / max(counts["rx_q0_packets"], 1)
    assert received["compressed"] == f"{share:.1%}"

    shown = app.run("set port 0 tack inline auto", "show port 0 tack history")
    first = app.telemetry("/tack/history,0,0")["decision0"]
    assert began - 1 < first["time_ms"] / 1000 < time.time() + 1
    day = time.strftime("%F", time.localtime(first["time_ms"] / 1000))
    assert re.search(rf"Tx queue 0 on rail 0: mode auto, .*\n *time +period.*\n *{day} \S+"
                     rf" +{first['period']} +{first['from']} +{first['to']} +{first['reason']}",
                     shown.replace("\r", ""))
    assert "Tx queue 1 on rail 0" in shown
    assert re.search(r"(?s)Rail 0: loopback.*Node \d+ sends on rail 0",
                     app.run("show port 0 tack topology"))


SHOWS = ["show port {} tack", "show port {} tack history", "show port {} tack topology",
         "show port {} tack why", "show port {} tack devargs"]
SETS = ["set port {} tack inline always", "set port {} tack txq 0 inline always",
        "set port {} tack compression off", "set port {} tack rxq 0 node 1",
        "set port {} tack txq 0 node 1", "set port {} tack rail 0 down"]


def test_a_wrong_port_is_refused(idle):
    for command in SHOWS + SETS:
        assert "Port 1 is not a net_tack port" in idle.run(command.format(1))
        for port in 2, 65535:
            assert f"There is no port {port}" in idle.run(command.format(port))
        for port in -1, 65536, "x":
            assert "Bad arguments" in idle.run(command.format(port))


@pytest.mark.parametrize("words, complaint", [
    ("inline sometimes", "inline cannot be 'sometimes'; give auto, never, always, stream,"),
    ("inline to76", "inline cannot be 'to76'"),
    ("inline lent", "inline cannot be 'lent'"),
    ("inline [never,sometimes]", "inline cannot be '[never,sometimes]'"),
    ("txq 0 inline [never]", "inline cannot be '[never]'"),
    ("inline 65536", "inline cannot be '65536'"),
    ("inline -1", "inline cannot be '-1'"),
    ("inline %s%n", "inline cannot be '%s%n'"),
    ("inline", "Bad arguments"),
    ("inline always now", "Bad arguments"),
    ("txq 0 inline 1k", "inline cannot be '1k'"),
    ("txq 2 inline always", "Port 0 has no txq 2"),
    ("txq 65535 inline always", "Port 0 has no txq 65535"),
    ("compression maybe", "compression cannot be 'maybe'; give on or off"),
    ("rxq 2 node 0", "Port 0 has no rxq 2"),
    ("txq 65535 node 0", "Port 0 has no txq 65535"),
    ("rxq 0 node 128", "node cannot be '128'; give auto or a number below 128"),
    ("txq 0 node -1", "node cannot be '-1'"),
    ("txq 0 node 4294967296", "node cannot be '4294967296'"),
    ("txq 0 node 1x", "node cannot be '1x'"),
    ("rail 1 down", "Port 0 has no rail 1"),
    ("rail 0 sideways", "a rail cannot be 'sideways'; give up or down"),
])
def test_a_wrong_value_is_refused_and_changes_nothing(idle, words, complaint):
    wait_for(lambda: idle.link_is_up(0), "the link")
    before = idle.run("show port 0 tack")
    assert complaint in idle.run(f"set port 0 tack {words}")
    assert idle.run("show port 0 tack") == before


def test_a_wrong_report_is_refused(idle):
    assert "cannot be 'histroy'; give why, history," in idle.run("show port 0 tack histroy")


def test_tab_completes_commands_and_values(idle):
    idle.run("set port 0 ta\tinl\tal\t")
    assert "inline=always" in idle.run("show port 0 tac\t")
    idle.run("set port 0 tack inline au\t")
    assert "mode auto" in idle.run("show port 0 tack hi\t")


def test_every_command_has_help_and_is_in_the_guide(idle):
    helped = re.findall(r"(?m)^(\w+ port \(port_id\) tack.*?)\s*\n +\w", idle.run("help drivers"))
    assert len(helped) == 7
    guide = (TOP / "doc/testpmd.md").read_text()
    words = {word for line in helped for word in re.findall(r"[a-z]+", line)} - {"id", "bytes"}
    assert [word for word in words if word not in guide] == []
