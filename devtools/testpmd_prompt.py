# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Types at stock testpmd, for the demo and performance.py. It needs only the standard library."""

import os
import re
import select
import subprocess
import time
from pathlib import Path

PROMPT = b"testpmd> "


class TestpmdError(Exception):
    pass


def library_path(drivers: Path) -> str:
    """EAL refuses a driver's path below a world-writable folder, but not its bare name."""
    return ":".join(filter(None, [str(drivers), os.environ.get("LD_LIBRARY_PATH")]))


def parse_xstats(printed: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(?m)^(\w+): (\d+)\s*$", printed)}


class Testpmd:
    """Runs in the folder, and keeps its files there. Call until_prompt() first.

    It gives up after `patience` seconds without progress.
    """

    def __init__(self, driver: Path, folder: Path, eal: list[str], options: list[str],
                 patience: float) -> None:
        self.patience = patience
        self.process = subprocess.Popen(
            ["stdbuf", "-o0", "dpdk-testpmd", "--no-pci", "--no-huge", "-m", "256", "--no-shconf",
             "--no-telemetry", "-d", driver.name, *eal, "--", "-i", "--no-flush-rx",
             "--no-mlockall", *options,
             "--mask-event=all"],  # or a link event may be printed in the middle of the prompt
            cwd=folder, bufsize=0,
            env={**os.environ, "LD_LIBRARY_PATH": library_path(driver.absolute().parent),
                 "RUNTIME_DIRECTORY": str(folder)},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def until_prompt(self) -> str:
        assert self.process.stdout
        printed = b""
        while PROMPT not in printed:
            ready, _, _ = select.select([self.process.stdout], [], [], self.patience)
            more = self.process.stdout.read(65536) if ready else b""
            if not more:
                raise TestpmdError(f"testpmd {'ended' if ready else 'hangs'}; it last said:\n"
                                   + printed.decode(errors="replace")[-2000:])
            printed += more
        return printed.decode(errors="replace")

    def run(self, command: str) -> str:
        assert self.process.stdin
        self.process.stdin.write(f"{command}\n".encode())
        return self.until_prompt()

    def xstats(self, port: int) -> dict[str, int]:
        return parse_xstats(self.run(f"show port xstats {port}"))

    def wait_for_link(self, port: int) -> None:
        deadline = time.monotonic() + self.patience
        while "Link status: up" not in self.run(f"show port info {port}"):
            if time.monotonic() > deadline:
                raise TestpmdError("the link did not come up")
            time.sleep(0.01)

    def close(self) -> None:
        """Lets it finish its files."""
        try:
            self.process.communicate(b"quit\n", timeout=10)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        with self.process:
            self.process.kill()
