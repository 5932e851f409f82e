# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Options and fixtures that every test can use."""

import contextlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.harness import BUILD, DRIVER, TIMEOUT, Testpmd


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [i for i in items if not i.get_closest_marker("full")]


@pytest.fixture
def testpmd(tmp_path):
    """Starts testpmd processes, and ends them after the test."""
    if re.search(rb"lib[at]san", (BUILD / "drivers" / DRIVER).read_bytes()):
        pytest.skip("stock testpmd cannot load a sanitized driver")
    with contextlib.ExitStack() as stack:
        yield lambda *vdevs, **options: stack.enter_context(Testpmd(tmp_path, *vdevs, **options))


@pytest.fixture
def short_folder():
    """A private folder whose path leaves room for sockets, as tmp_path may not."""
    with tempfile.TemporaryDirectory(prefix="tack-", dir="/tmp") as name:
        yield Path(name)


@pytest.fixture(scope="session")
def new_rdma_core(tmp_path_factory):
    """The folder of conda-forge's libraries."""
    if shutil.which("micromamba") is None:
        pytest.skip("needs micromamba, to install rdma-core 54 or later from conda-forge")
    folder = tmp_path_factory.mktemp("rdma-core")
    subprocess.run(["micromamba", "create", "-qy", "-p", folder / "all", "--override-channels",
                    "-c", "conda-forge", "rdma-core>=54"], check=True, timeout=10 * TIMEOUT)
    return folder / "all/lib"
