# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Starts a cxsim around a command, and changes and reads it while it runs."""

import collections
import os
import re
import subprocess

from support.harness import BUILD, TIMEOUT, alone_on_loopback, wait_for

CXSIM = BUILD / "devtools/cxsim"
COUNTER = re.compile(r"(?m)^mlx5_\d (\w+) (\d+)\n")


def cxsim(*arguments, **options):
    return subprocess.run([CXSIM, *map(str, arguments)], capture_output=True, text=True,
                          timeout=TIMEOUT, **options)


def upstream(*functions, devargs=""):
    """EAL options that give these functions to DPDK's driver."""
    return [f"-ac{n}:00.0,dv_flow_en=0{devargs and ','}{devargs}" for n in functions]


class Machine:
    def __init__(self, folder):
        self.control = folder / "control"

    def wrapper(self, *options):
        """What goes before the first command."""
        return [CXSIM, "--control", self.control, *map(str, options), "--"]

    def joiner(self):
        """What goes before any other."""
        return [CXSIM, "--join", self.control, "--"]

    def change(self, *options):
        done = cxsim("--control", self.control, *options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def counters(self, function):
        rows = map(str.split, self.change("--counters").splitlines())
        return {name: int(value) for device, name, value in rows if device == f"mlx5_{function}"}

    def expect(self, function, **counts):
        """Waits until the counters have these values."""
        wait_for(lambda: counts.items() <= self.counters(function).items(), counts)


# Two InfiniBand ports, on cards that have every offload.
RDMA = ["--rdma", "--infiniband=0", "--infiniband=1", "--devx"]


def run_counted(options, command, timeout=300, **environment):
    """Runs a command in a network namespace of its own, and sums all functions' counters."""
    argv = [*alone_on_loopback(), CXSIM, "--counters", *options, "--", *command]
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, errors="replace",
                          timeout=timeout, env={**os.environ, **environment})
    counters = collections.Counter()
    for name, value in COUNTER.findall(done.stderr):
        counters[name] += int(value)
    done.stderr = COUNTER.sub("", done.stderr)
    return done, counters
