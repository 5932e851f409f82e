# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The programs that join a link, for tests to start."""

import contextlib
import signal

from scapy.utils import wrpcap

from support.captures import frames_in
from support.harness import BUILD, TIMEOUT, Console, unique, wait_for


class Programs(contextlib.ExitStack):
    """Starts programs of the build, and ends them after the test."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.link = folder / "link"

    def start(self, *argv, **options):
        return self.enter_context(Console(self.folder / unique("log"), argv, **options))

    def echo(self, devargs=""):
        return self.start(BUILD / "examples/tack-echo", f"{self.link},{devargs}")


def finish(program, number=signal.SIGTERM):
    """Returns all that it has said."""
    program.process.send_signal(number)
    assert program.process.wait(TIMEOUT) == 0, program.output()
    return program.output()


class Player:
    """A testpmd that sends frames into a link, and records what comes out."""

    def __init__(self, testpmd, programs, frames, devargs=""):
        source, self.output = (programs.folder / unique(name) for name in ("in", "out"))
        wrpcap(str(source), frames, linktype=1)
        self.app = testpmd(f"net_tack0,link={programs.link},{devargs}",
                           f"net_pcap0,rx_pcap={source},tx_pcap={self.output}")

    def play(self):
        wait_for(lambda: self.app.link_is_up(0), "the link")
        self.app.run("set fwd io retry", "set burst tx delay 100 retry 1000000", "start")
        return self

    def recorded(self, count):
        wait_for(lambda: self.app.xstats(1)["tx_good_packets"] >= count, "the frames")
        self.app.run("stop")
        return frames_in(self.output)
