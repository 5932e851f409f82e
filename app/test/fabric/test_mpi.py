# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Unmodified MPI programs, under Debian's Open MPI on the libfabric provider."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from cxsim.machine import RDMA, run_counted
from support.harness import BUILD, TOP, alone_on_loopback

CASES = BUILD / "app/test/fabric/mpi-cases"
MANUAL = (TOP / "doc/libfabric.md").read_text().replace("\\\n", "")
LINE_FOR_4, LINE_FOR_5 = re.findall(r"(?m)^(mpirun .*) -np 2 ", MANUAL)
IS_4 = "(Open MPI) 4." in subprocess.getoutput("mpirun --version")
# The manual's line, made fit for a small machine and kept to it.
MPIRUN = [*shlex.split(LINE_FOR_4 if IS_4 else LINE_FOR_5), "--allow-run-as-root",
          "--oversubscribe", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"]
ENVIRONMENT = {"FI_PROVIDER": "tack", "FI_PROVIDER_PATH": str(BUILD / "lib/fabric"),
               "HWLOC_PLUGINS_PATH": "/none", "UCX_TLS": "sm,self"}

pytestmark = pytest.mark.skipif(not shutil.which("mpirun") or not CASES.exists(),
                                reason="needs Open MPI")


def mpirun(folder, *arguments):
    return subprocess.run([*alone_on_loopback(), *MPIRUN, "-np", "2", *map(str, arguments)],
                          cwd=folder, text=True, capture_output=True, timeout=300,
                          env={**os.environ, **ENVIRONMENT, "TACK_MSG_OPTIONS": "transport=shm"})


def passed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return re.findall(r"(?m)^ok (\w+)$", done.stdout)


@pytest.mark.parametrize("cases", ["pairs flood many absent window spawn", "threads", "huge"])
def test_programs_that_strain_a_transport(tmp_path, cases):
    assert passed(mpirun(tmp_path, CASES, *cases.split())) == cases.split()


def test_a_killed_rank_gives_its_peer_an_error(tmp_path):
    # Otherwise mpirun would end the survivor first.
    done = mpirun(tmp_path, "--enable-recovery", CASES, "killed")
    assert "ok killed" in done.stdout, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("NPopenmpi"), reason="needs netpipe-openmpi")
def test_netpipe_finds_every_byte_intact(tmp_path):
    done = mpirun(tmp_path, "NPopenmpi", "-i", "-n", 5, "-u", 4194304)
    results = re.findall(r"Integrity check (\w+)", done.stdout + done.stderr)
    assert done.returncode == 0 and results == ["passed"] * 40, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("hpcc"), reason="needs hpcc")
def test_hpc_challenge(tmp_path):
    # Lines of HPL's input: one problem of 200, in blocks of 40, on a grid of 1 by 2.
    values = ["", "", "HPL.out", 8, 1, 200, 1, 40, 0, 1, 1, 2, 16.0, 1, 2, 1, 4, 1, 2, 1, 1, 1, 1,
              1, 1, 2, 64, 0, 0, 1, 8, "", 0, 1200, 0, 40]
    (tmp_path / "hpccinf.txt").write_text("".join(f"{value} -\n" for value in values))
    done = mpirun(tmp_path, "hpcc")
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "hpccoutf.txt").read_text()
    assert "\nSuccess=1\n" in report and "\nHPL_N=200\n" in report


def on_two_hosts(case, *options):
    """Four ranks. A host is a name of its own, and a card of the model."""
    # Debian 13's mpirun crashes if it is given two programs, so each rank finds its own host.
    script = ('host=$((OMPI_COMM_WORLD_RANK / 2)) && hostname host$host && '
              'TACK_MSG_OPTIONS=allow=mlx5_$host,merge=sys exec "$0" "$1"')
    return run_counted(
        RDMA, [*MPIRUN, *options, "-np", 4, "unshare", "--uts", "sh", "-c", script, CASES, case],
        **ENVIRONMENT, FI_LOG_LEVEL="info", FI_LOG_PROV="tack")


def test_four_ranks_on_two_hosts_use_both_transports():
    done, counters = on_two_hosts("pairs")
    assert passed(done) == ["pairs"] and counters["violations"] == 0
    ways = re.findall(r"address \d is reached by (\w+)", done.stderr)
    assert sorted(ways) == ["shm"] * 8 + ["verbs"] * 8


def test_a_killed_rank_gives_errors_on_both_hosts():
    done, _ = on_two_hosts("killed", "--enable-recovery")
    assert done.stdout.count("ok killed") == 3, done.stdout + done.stderr


def test_the_calls_of_libfabric_work_over_verbs():
    done, counters = run_counted(RDMA, [BUILD / "app/test/test-fabric"],
                                 TACK_MSG_OPTIONS="transport=verbs,timeout_ms=1000")
    assert done.returncode == 0, done.stdout + done.stderr
    assert counters["violations"] == 0
