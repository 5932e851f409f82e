# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Runs link-member processes, as any user and in any namespace."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.harness import BUILD, DRIVER, TIMEOUT, unique, wait_for

USER, OTHER_USER, GROUP = 60001, 60002, 60003

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root, to be other users")


def as_user(user, *groups):
    return ["setpriv", f"--reuid={user}", f"--regid={user}",
            f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"]


def unshared(*options):
    if subprocess.run(["unshare", *options, "true"]).returncode != 0:
        pytest.skip("needs namespaces")
    return ["unshare", *options]


def mounting(folder, place, mode="rw"):
    return [*unshared("--mount"), "sh", "-c",
            f'mount -o bind,{mode} "$0" "$1" && shift && exec "$@"', folder, place]


class Member:
    """One process. member.c lists what it can be told."""

    def __init__(self, stage, wrapper):
        self.log = stage / unique("log")
        self.children = []
        runtime = stage / unique("run")
        runtime.mkdir()
        runtime.chmod(0o777)
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*wrapper, stage / "link-member", f"--lcores=0@({cpus})", "--no-pci", "--no-huge",
                 "-m", "32", "--no-shconf", "--no-telemetry", "-d", DRIVER],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0, cwd="/",
                env={**os.environ, "LD_LIBRARY_PATH": stage, "RUNTIME_DIRECTORY": runtime})
        self.proc = Path(f"/proc/{self.process.pid}")

    def output(self):
        return self.log.read_text(errors="replace")

    def ask(self, command="report"):
        self.process.stdin.write(f"{command}\n".encode())
        while True:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "the member hangs"
            line = self.process.stdout.readline()
            assert line, f"the member died with {self.process.wait()}:\n{self.output()}"
            if line.startswith(b"{"):
                return json.loads(line)

    def do(self, *commands):
        for command in commands:
            result = self.ask(command)["result"]
            assert result >= 0, f"{command}: {self.output()}"
            if command.startswith(("fork", "daemon")):
                self.children.append(os.pidfd_open(result))
        return self

    def join(self, path, devargs="", queues=1):
        return self.do(f"probe link={path},{devargs}", f"start {queues}")

    def refusal(self, path):
        """What it says as its probe fails."""
        assert self.ask(f"probe link={path}")["result"] < 0, "the probe succeeded"
        return self.output()

    def wait_until(self, name, value):
        wait_for(lambda: self.ask()[name] == value, lambda: f"{name} {value}: {self.output()}")

    def send_to(self, other):
        """Sees one packet arrive."""
        for end in self, other:
            end.wait_until("up", 1)
        before = other.ask()["received"]
        self.do("send")
        wait_for(lambda: other.ask("keep")["received"] > before, "the packet")

    def kib(self, field):
        return int(re.search(rf"{field}:\s*(\d+)", (self.proc / "status").read_text())[1])

    def mappings(self, name):
        """The entries of smaps for files of that name."""
        entries = re.split(r"(?m)^(?=[0-9a-f]+-)", (self.proc / "smaps").read_text())
        return [entry for entry in entries if name in entry.partition("\n")[0]]

    def heaps(self):
        """The inodes of all the EAL memory that it has mapped."""
        return {entry.split()[4] for entry in self.mappings("nohuge")}

    def kill(self):
        self.process.kill()
        self.process.wait()

    def clear_up(self):
        self.kill()
        for child in self.children:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(child, signal.SIGKILL)
            os.close(child)
        self.process.stdin.close()
        self.process.stdout.close()
        print(self.output())


class Stage:
    """A copy of the program that any user can run, and a folder to meet in."""

    def __enter__(self):
        self.top = Path(tempfile.mkdtemp(prefix="tack-", dir="/tmp"))
        self.top.chmod(0o755)
        for path in BUILD / "app/test/shm/link-member", BUILD / "drivers" / DRIVER:
            os.chmod(shutil.copy(path, self.top), 0o755)
        self.folder = self.top / "folder"
        self.folder.mkdir(0o700)
        self.path = self.folder / "link"
        self.members = []
        return self

    def __exit__(self, *exception):
        for member in self.members:
            member.clear_up()
        shutil.rmtree(self.top)

    def member(self, *wrapper):
        self.members.append(Member(self.top, wrapper))
        return self.members[-1]

    def join(self, *wrapper, **options):
        return self.member(*wrapper).join(self.path, **options)
