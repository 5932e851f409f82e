# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The example that sends from a dma-buf, and the path that it gets, by old and new rdma-core."""

import ctypes
import re

import pytest

from cxsim.machine import cxsim
from support.harness import BUILD


def send(folder, options, *arguments, libraries=""):
    """What the example printed, and how many regions the model gave each path."""
    done = cxsim("--counters", *options.split(), "--", "env", f"RUNTIME_DIRECTORY={folder}",
                 f"LD_LIBRARY_PATH={libraries}", BUILD / "examples/tack-dmabuf", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "256 of 256 packets arrived unchanged" in done.stdout
    assert not re.search(r"(violations|leaked_objects) [1-9]", done.stderr)
    counters = dict(re.findall(r"(?m)^mlx5_0 (\w+) (\d+)", done.stderr))
    assert counters["dmabuf_regions"] == "1" and counters["empw_inline"] == "0"
    return done.stdout, int(counters["direct_regions"])


def test_the_systems_rdma_core_takes_the_best_path_that_it_has(short_folder):
    printed, direct = send(short_folder, "--data-direct")
    if hasattr(ctypes.CDLL("libmlx5.so.1"), "mlx5dv_reg_dmabuf_mr"):
        assert direct == 1 and "data-direct path" in printed
    else:
        assert direct == 0 and "ordinary path: data-direct needs rdma-core 54" in printed


@pytest.mark.full
@pytest.mark.parametrize("options, near, direct, words", [
    ("--data-direct", [], 1, "data-direct path: the NIC has the data-direct device 0000:c9:00.0"),
    ("--data-direct --functions=4", ["pci:c8:00.0"], 1,
     "data-direct path: the data-direct device 0000:c9:00.0 is at pxb, the NIC's own function at "
     "sys"),
    ("--data-direct --functions=4", ["node:0"], 0, "ordinary path: the data-direct device"),
    ("", [], 0, "ordinary path: the NIC has no data-direct device"),
], ids=["unsaid", "gpu", "host", "none"])
def test_a_new_rdma_core_takes_the_nearest_path(short_folder, new_rdma_core, options, near, direct,
                                                words):
    printed, regions = send(short_folder, options, "mlx5_0", "mlx5_1", *near,
                            libraries=new_rdma_core)
    assert regions == direct and words in printed
