# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Runs commands in the guest of devtools/guest.sh. A boot takes 15 s or more, so batch them."""

import json
import os
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[3]


def run_in_guest(commands, timeout=300, **settings):
    """Runs {name: shell command} in order, in one boot; returns {name: CompletedProcess}.

    Commands start in the top folder. They can read the host's files, but what they write vanishes
    with the guest. Settings, such as GUEST_HUGEPAGES, go to guest.sh.
    """
    environment = {**os.environ, "GUEST_TIMEOUT": timeout, **settings}
    guest = subprocess.run(
        [TOP / "devtools/guest.sh", "/usr/bin/python3", "-B", Path(__file__).resolve(),
         json.dumps(commands)],
        cwd=TOP, env={name: str(value) for name, value in environment.items()},
        capture_output=True, text=True)
    assert guest.returncode == 0, guest.stderr
    return {name: subprocess.CompletedProcess(commands[name], *result)
            for name, result in json.loads(guest.stdout).items()}


def run_here(name, command):
    print(f"guest: running {name}", file=sys.stderr, flush=True)
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, errors="replace")
    return done.returncode, done.stdout, done.stderr


if __name__ == "__main__":
    json.dump({name: run_here(name, command) for name, command in json.loads(sys.argv[1]).items()},
              sys.stdout)
