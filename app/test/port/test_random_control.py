# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Seeded random control operations under numbered traffic, on each kind of rail."""

import subprocess

import pytest

from cxsim.machine import Machine
from support.harness import BUILD, TIMEOUT

ROUNDS = 120
LINKS = "link=a@0,link=b@1"
# The medium, then the sender's and the receiver's devargs.
PATHS = {
    "link": ("link", "link=a", "link=a"),
    "links": ("link", LINKS, LINKS),
    "lending": ("link", f"{LINKS},lend=1", f"{LINKS},lend=1"),
    "lro": ("lro", f"{LINKS},lend=1", f"{LINKS},lend=1"),
    "exchange": ("link", f"{LINKS},exchange=1", f"{LINKS},exchange=1"),
    "hand-off": ("link", LINKS, f"{LINKS},steer=handoff"),
    "local": ("link", LINKS, f"{LINKS},steer=local"),
    "rings": ("ring", *(f"port=net_ring_{end}0@0,port=net_ring_{end}1@1" for end in "ab")),
    "nic": ("wire", "nic=mlx5_0", "nic=mlx5_1"),
    "strides": ("wire", "nic=mlx5_0,mprq=1", "nic=mlx5_1,mprq=1"),
    "nics": ("wire", "nic=mlx5_0@0,nic=mlx5_2@1", "nic=mlx5_1@0,nic=mlx5_3@1"),
}


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.full) for n in (2, 3))])
@pytest.mark.parametrize("path", PATHS)
def test_every_packet_and_mbuf_is_accounted_for(tmp_path, path, seed):
    wrapper = Machine(tmp_path).wrapper("--functions", 4) if PATHS[path][0] == "wire" else []
    done = subprocess.run(
        [*wrapper, BUILD / "app/test/port/random-control", str(seed), str(ROUNDS), *PATHS[path]],
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=3 * TIMEOUT)
    assert done.returncode == 0, done.stdout[-3000:]
