# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The parity store under random work and kills, against a plain copy of its data."""

import subprocess

import pytest

from support.guest import run_in_guest
from support.harness import BUILD

PROPERTY = BUILD / "app/test/msg/msg-store-property"


def kills(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return int(done.stdout.split()[-2])


def run(*argv):
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("first, seeds, operations, options", [
    (1, 48, 2000, ""), (101, 4, 2000, "engine=thread"), (1, 32, 400, "unmapped"),
    pytest.param(1001, 64, 400, "unmapped", marks=pytest.mark.full)])
def test_reads_give_what_was_written(first, seeds, operations, options):
    assert kills(run(PROPERTY, first, seeds, operations, options)) >= seeds


def test_ranks_that_are_cut_off_alive():
    done = run(BUILD / "app/test/msg/msg-store-cut")
    assert done.returncode == 0, done.stderr


def test_with_tables_packed_as_by_isal_2_31():
    assert kills(run(BUILD / "app/test/msg/msg-store-packed", 1, 6, 300, "")) > 0


@pytest.mark.full
def test_on_soft_roce():
    command = f"HWLOC_PLUGINS_PATH=/none {PROPERTY} 1 1 100 transport=verbs,merge=sys"
    kills(run_in_guest({"store": command}, timeout=1800)["store"])
