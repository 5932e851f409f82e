# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Where things are, how to wait, and a testpmd that a test can type at."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from testpmd_prompt import library_path, parse_xstats

TOP = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("TACK_BUILD", TOP / "build"))
DRIVER = "librte_net_tack.so"
TIMEOUT = 60

serial = itertools.count()


def unique(stem):
    """A name that no other test, in this run or another, uses."""
    return f"{stem}{os.getpid()}-{next(serial)}"


def shared_file(name):
    """A public test file from beside the checkout; skips the test without it."""
    path = TOP.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}")
    return path


def dpdk_source():
    """DPDK's source tree, or None if the build has none."""
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    given = next(option["value"] for option in options if option["name"] == "dpdk_source")
    tree = Path(given or BUILD / "buildtools/dpdk")
    return tree if tree.is_dir() else None


def wait_for(condition, what, timeout=TIMEOUT):
    """Returns the condition's first true value. `what` is text, or a function that gives it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, \
            f"timed out waiting for {what() if callable(what) else what}"
        time.sleep(0.01)
    return value


def alone_on_loopback():
    """What runs a command in a network namespace of its own; skips the test without one."""
    alone = ["unshare", "--map-root-user", "--net"] if os.geteuid() else ["unshare", "--net"]
    if subprocess.run([*alone, "true"]).returncode != 0:
        pytest.skip("cannot make a network namespace")
    return [*alone, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def driver_environment(**extra):
    return {**os.environ, "LD_LIBRARY_PATH": library_path(BUILD / "drivers"), **extra}


def telemetry(prefix, command):
    """The reply to a command such as "/ethdev/stats,0"."""
    base = "/var/run" if os.getuid() == 0 else os.environ.get("XDG_RUNTIME_DIR", "/tmp")
    base = os.environ.get("RUNTIME_DIRECTORY", base)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(TIMEOUT)
        connection.connect(f"{base}/dpdk/{prefix}/dpdk_telemetry.v2")
        size = json.loads(connection.recv(1024))["max_output_len"]
        connection.send(command.encode())
        return json.loads(connection.recv(size))[command.split(",")[0]]


class Console:
    """A program whose output a test can wait for, and at whose testpmd prompt it can type."""

    # It is written a letter at a time, so another thread's lines, such as events, can split it.
    PROMPT = re.compile(r"(?m)(testpmd|^[a-z]*)> |testpmd>(.*\n)+? ")

    def __init__(self, log, argv, **options):
        self.log = log
        self.seen = 0
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                ["stdbuf", "-o0", *map(str, argv)], stdin=subprocess.PIPE, stdout=file,
                stderr=subprocess.STDOUT, bufsize=0, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        print(self.output()[-6000:])

    def output(self):
        return self.log.read_text(errors="replace")

    def expect(self, text):
        """Returns the new output up to the text, or pattern."""
        pattern = re.compile(re.escape(text)) if isinstance(text, str) else text

        def search():
            ended = self.process.poll() is not None
            match = pattern.search(self.output(), self.seen)
            assert match or not ended, f"the program ended:\n{self.output()[-4000:]}"
            return match

        match = wait_for(search, f"{pattern.pattern!r} from the program")
        before, self.seen = match.string[self.seen:match.start()], match.end()
        return before

    def run(self, *commands):
        """Types each command, and returns all that they printed."""
        printed = ""
        for command in commands:
            self.process.stdin.write(f"{command}\n".encode())
            printed += self.expect(self.PROMPT)
        return printed

    def xstats(self, port):
        return parse_xstats(self.run(f"show port xstats {port}"))

    def link_is_up(self, port):
        return "Link status: up" in self.run(f"show port info {port}")

    def quit(self):
        self.process.stdin.write(b"quit\n")
        status = self.process.wait(TIMEOUT)
        assert status == 0, f"{self.output()[-4000:]}\nIt ended with status {status}."

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


class Testpmd(Console):
    """An interactive testpmd. Its main lcore and its forwarding lcore may use any CPU."""

    __test__ = False

    def __init__(self, folder, *vdevs, eal=("--no-pci", "-d", DRIVER), args=(), wrapper=(),
                 program="dpdk-testpmd", memory=("--no-huge", "-m", "256"), env=None, wait=True):
        self.prefix = unique("tack-test-")
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        argv = [*wrapper, program, f"--lcores=(0,1)@({cpus})", f"--file-prefix={self.prefix}",
                *memory, *eal, *(f"--vdev={vdev}" for vdev in vdevs),
                "--", "-i", "--total-num-mbufs=16384", "--no-flush-rx", "--no-mlockall", *args]
        super().__init__(folder / f"{self.prefix}.log", argv, env=driver_environment(**(env or {})))
        if wait:
            try:
                self.expect(self.PROMPT)
            except BaseException:
                self.kill()
                raise

    def __exit__(self, *exception):
        super().__exit__(*exception)
        for base in ("/var/run", os.environ.get("XDG_RUNTIME_DIR", "/tmp")):
            shutil.rmtree(Path(base, "dpdk", self.prefix), ignore_errors=True)

    def telemetry(self, command):
        return telemetry(self.prefix, command)
