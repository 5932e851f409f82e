# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The commands of the README and the guides that start a port, run as they are written."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess

import pytest

from support.guest import run_in_guest
from support.harness import BUILD, TIMEOUT, Console, unique, wait_for
from support.manual import block, commands, typed


class Desk:
    """A built tree, whose programs meet no others although their names are the manual's."""

    def __init__(self, folder, stack):
        (folder / "build").symlink_to(BUILD)
        self.folder = folder
        self.stack = stack
        self.options = {"cwd": folder, "env": {
            **os.environ, "RUNTIME_DIRECTORY": str(folder), "TACK_RUNTIME_DIR": str(folder)}}

    def start(self, command):
        return self.stack.enter_context(
            Console(self.folder / unique("log"), ["bash", "-c", command], **self.options))

    def testpmd(self, command):
        console = self.start(command)
        console.expect(console.PROMPT)
        return console

    def run(self, command):
        done = subprocess.run(["bash", "-ec", command], capture_output=True, text=True,
                              timeout=TIMEOUT, **self.options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def telemetry(self, prefix, request):
        (reply,) = json.loads(self.run(f"echo {request} | dpdk-telemetry.py -f {prefix}")).values()
        return reply


@pytest.fixture
def desk(short_folder):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("the manual's commands name CPUs 0 and 1")
    with contextlib.ExitStack() as stack:
        yield Desk(short_folder, stack)


def see_packets_go_round(console):
    console.run("start tx_first")
    wait_for(lambda: console.xstats(0)["rx_good_packets"] > 200, "packets to go round")


def interrupt(console):
    console.process.send_signal(signal.SIGINT)
    assert console.process.wait(TIMEOUT) == 0
    return console.output()


@pytest.mark.parametrize("page", ["README.md", "doc/driver.md"])
def test_two_terminals_make_a_link_and_poll_on_different_cpus(desk, page):
    first, second = map(desk.testpmd, commands(page, "link=demo"))
    wait_for(lambda: first.link_is_up(0) and second.link_is_up(0), "the link")
    first.run("start")
    see_packets_go_round(second)
    # With -l, an lcore's number is its CPU's.
    pollers = [re.search(r"Logical Core (\d)", end.output())[1] for end in (first, second)]
    assert pollers == ["1", "0"]
    reply = json.loads(desk.run(block("doc/driver.md", "dpdk-telemetry.py")))
    assert reply["/tack/port"]["rail0"]["name"] == "demo"
    first.quit()
    second.quit()


def test_a_port_is_steered_and_watched(desk):
    page = "doc/testpmd.md"
    console = desk.testpmd(block(page, "build/app/tack-testpmd"))
    assert re.search(r"(?m)^1 .* never +never", console.run(*typed(page, "txq 1 inline")))
    live, once = commands(page, "build/app/tack-top")
    assert re.search(r"(?m)^txq1 .* never", desk.run(once))
    desk.start(live).expect("port 0, net_tack0: link up")


def test_the_flow_rules_are_accepted(desk):
    page = "doc/flow.md"
    console = desk.testpmd(block(page, "tack-testpmd"))
    printed = console.run(*typed(page, "flow create"))
    assert re.findall(r"Flow rule #(\d) created", printed) == ["0", "1", "2", "3"]
    assert "hits_set: 1" in printed


@pytest.mark.parametrize("page", ["doc/connectx.md", "doc/migrating.md", "doc/cxsim.md"])
def test_packets_go_round_the_models_cable(desk, page):
    console = desk.testpmd(commands(page, "-- -i ")[-1])
    see_packets_go_round(console)
    console.quit()


def test_the_forwarder_joins_its_two_neighbours(desk):
    forwarder = desk.start(block("doc/examples.md", "link=left"))
    left, right = (desk.testpmd(command.replace("link=demo", f"link={name}"))
                   for command, name in zip(commands("README.md", "link=demo"), ["left", "right"]))
    wait_for(lambda: left.link_is_up(0) and right.link_is_up(0), "both links")
    right.run("start")
    see_packets_go_round(left)
    assert re.search(r"forwarded [1-9]", interrupt(forwarder))


def test_one_port_on_two_model_nics_hears_both(desk):
    serve, send = commands("doc/examples.md", "--functions 4")
    server = desk.start(serve)
    server.expect("until Ctrl-C")
    desk.start(send)

    def both_rails_are_busy():
        port = desk.telemetry("numa", "/tack/port,0")
        return all(port[rail][way] > 0 for rail in ("rail0", "rail1")
                   for way in ("rx_packets", "tx_packets"))

    wait_for(both_rails_are_busy, "packets each way on both rails")
    assert len(re.findall(r"is up: [1-9]\d* came in, [1-9]\d* went out", interrupt(server))) == 2


@pytest.mark.full
def test_the_guests_nics_become_rails():
    command = block("doc/rails.md", "port=41:00.0").strip()
    script = f"""cd "$(mktemp -d)" && ln -s {shlex.quote(str(BUILD))} build &&
        printf 'show port summary all\\nquit\\n' | {command}"""
    done = run_in_guest({"testpmd": script})["testpmd"]
    assert done.returncode == 0, done.stderr
    assert re.findall(r"(?m)^\d +[\dA-F:]{17} (\S+)", done.stdout) == ["net_tack0"]
