# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""tack-top, watching real processes."""

import os
import pty
import re
import runpy
import select
import signal
import subprocess
import termios

import pytest

from support.harness import BUILD, TIMEOUT, wait_for

PROGRAM = BUILD / "app/tack-top"


@pytest.fixture(autouse=True)
def private_folders(short_folder, monkeypatch):
    """So that tack-top sees this test's processes and no others."""
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(short_folder))
    monkeypatch.setenv("TACK_RUNTIME_DIR", str(short_folder))


def top(*args):
    return subprocess.run([PROGRAM, "-n1", "-d0.1", *args], capture_output=True, text=True,
                          timeout=TIMEOUT)


def row(text, queue):
    """node, rail, pkt/s, bit/s, drop/s, drops, share, setting..."""
    found = re.search(rf"(?m)^{queue} (.*)", text)
    return found[1].split() if found else []


def test_a_name_outside_ascii_stays_text(testpmd):
    app = testpmd("net_tack0,link=café 100%25,rx_drop=1,side=b,label=thé")
    assert app.telemetry("/tack/port,0")["rail0"]["name"] == "caf%C3%A9 100%2525"
    assert "link=caf%C3%A9" in app.telemetry("/ethdev/dump_priv,0")
    text = wait_for(lambda: top().stdout, "a reading")
    assert "link=café 100%25," in text and "drops when full" in text
    assert "net_tack0: link down, side=b, label=thé\n" in text


def test_it_shows_settings_rates_and_drops_of_every_queue(testpmd):
    app = testpmd("net_tack0,inline=always", "net_null0", "net_tack1,link=alone",
                  args=["--rxq=10", "--txq=10", "--rxd=64", "--txd=64", "--portmask=1",
                        "--disable-rss"])
    wait_for(lambda: app.link_is_up(0), "the link")
    app.run("set txpkts 2000", "start tx_first", "stop", "set txpkts 64", "start tx_first")

    def busy():
        text = top().stdout
        return row(text, "txq9")[6:] == ["100%", "always"] and text

    text = wait_for(busy, "a reading with traffic")
    assert f"{app.prefix} (process {app.process.pid}), port 0, net_tack0: link up" in text
    assert re.search(r"port 2, net_tack1: link down\nrail0  link=alone, down: .*peer", text)
    assert "port 1" not in text
    assert re.search(r"(?m)^txq9 .* auto: \w+$", text)
    assert row(text, "txq9")[2] != "0"

    wait_for(lambda: app.xstats(0)["rx_too_long_drops"] == 320, "the long packets")
    app.run("stop")
    text = wait_for(lambda: "txq9" in (seen := top("-f", app.prefix).stdout) and seen, "a reading")
    assert re.findall(r"(?m)^\w+_drops: \d+", text) == ["rx_too_long_drops: 320"]
    assert sum(int(row(text, f"rxq{i}")[5]) for i in range(10)) == 320
    assert row(text, "txq9")[2:5] == ["0", "0", "0"]
    assert "no process with --file-prefix=other shows" in top("-f", "other").stderr

    app.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, app.process.pid, os.WSTOPPED)
    assert f"{app.prefix}: no answer: timed out" in top().stderr
    app.kill()
    assert top().stderr.startswith("tack-top: no process shows a Tack port")


def test_it_shows_what_crosses_sockets(testpmd):
    """The two ends of a link, whose nodes are labels that the machine does not have."""
    app = testpmd("net_tack0,link=a@100,steer=local,rxq_node=101,txq_node=100", "net_tack1,link=a")
    wait_for(lambda: app.link_is_up(0) and app.link_is_up(1), "the link")
    app.run("start tx_first")
    text = wait_for(lambda: (seen := top().stdout).count("crosses") == 2 and seen, "traffic")
    assert "net_tack0: link up, steer=local" in text
    assert re.search(r"(?m)^rxq0 .* crosses: rail 100%, pool 100%, lcore 100%$", text)
    assert re.search(r"(?m)^txq0 .* auto: \w+; crosses: pool 100%, lcore 100%$", text)
    assert re.findall(r"(?m)^(\w+)_packets: ", text) == [
        "rx_remote", "rx_remote_pool", "rx_remote_lcore", "tx_remote_pool", "tx_remote_lcore"]


def test_rates_come_from_two_readings():
    names = runpy.run_path(str(PROGRAM))

    def reading(at, packets, inlined, drops):
        state = {"node": -1, "rail": 1, "started": 1, "mode": "auto", "setting": "pointer",
                 "packets": packets, "bytes": 100 * packets, "drops": drops,
                 "inline_packets": inlined, "pointer_packets": packets - inlined}
        return names["Port"]({"txq0": state}, {"txq0": at}, {})

    def cells(*readings):
        return " ".join(names["queue_row"]("txq0", *readings).split())

    old, new = reading(10, 1_000_000, 1_000_000, 4), reading(12, 26_000_000, 6_000_000, 10)
    assert cells(new, old) == "txq0 - 1 12.5M 10G 3 10 20% auto: pointer"
    assert cells(new, None) == "txq0 - 1 - - - 10 - auto: pointer"
    assert cells(reading(14, 5, 5, 0), new) == "txq0 - 1 - - - 0 - auto: pointer"
    assert names["screen_lines"]({}, {}, ["a\x1b[2Jb"]) == ["a?[2Jb"]


def test_the_live_view_waits_for_a_process_scrolls_and_quits(testpmd):
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (8, 70))
    process = subprocess.Popen([PROGRAM, "-d0.1"], stdin=terminal, stdout=terminal,
                               env={**os.environ, "TERM": "vt100", "LINES": "8"})
    shown = bytearray()

    def shows(text, keys=b""):
        os.write(keyboard, keys)
        while select.select([keyboard], [], [], 0.05)[0]:
            shown.extend(os.read(keyboard, 4096))
        return text in shown

    try:
        wait_for(lambda: shows(b"no process shows"), "the empty view")
        testpmd("net_tack0,inline=never", args=["--rxq=8", "--txq=8"])
        wait_for(lambda: shows(b"loopback"), "the port")
        assert not shows(b"never")
        wait_for(lambda: shows(b"never", keys=b"\x1bOB"), "the Tx queues to scroll into view")
        os.write(keyboard, b"q")
        wait_for(lambda: shows(b"") and process.poll() is not None, "the end")
        assert process.returncode == 0
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize("option", ["-d0", "-dnan", "-n0"])
def test_a_wrong_option_is_refused(option):
    refused = top(option)
    assert refused.returncode == 2 and "must be" in refused.stderr
