# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""cxsim's RDMA, judged by programs that know nothing of Tack."""

import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cxsim.machine import RDMA, run_counted
from support.harness import BUILD

PLAIN = [option for option in RDMA if option != "--devx"]
RDMA_CORE_TESTS = Path("/usr/share/doc/rdma-core/tests")
# Starts so many servers on mlx5_0, each at a port of its own, and a client for each on mlx5_1.
PAIRS = r"""
count=$0 pids=
for port in $(seq 18001 $((18000 + count))); do
    UCX_NET_DEVICES=mlx5_0:1 "${@//DEVICE/mlx5_0}" -p $port & pids+=" $!"
done
until [ "$(ss -ltnH | awk '{ sub(/.*:/, "", $4); print $4 }' | sort -u | wc -l)" = $count ]; do
    kill -0 $pids || exit
    sleep 0.02
done
eval "$BETWEEN"
for port in $(seq 18001 $((18000 + count))); do
    UCX_NET_DEVICES=mlx5_1:1 "${@//DEVICE/mlx5_1}" -p $port 127.0.0.1 & pids="$! $pids"
done
for pid in $pids; do
    wait $pid || { kill $pids; exit 1; }
done
"""


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    return program


def run_pairs(command, count=1, options=PLAIN, **environment):
    need(command.split()[0])
    return run_counted(options, ["bash", "-c", PAIRS, count, *command.split()], **environment)


def clean(result):
    """The counters of a run that went well."""
    done, counters = result
    assert done.returncode == 0, done.stdout + done.stderr
    assert counters["violations"] == 0, done.stderr
    return counters


@pytest.mark.parametrize("command, options", [
    ("ibv_rc_pingpong -c -s 40000", PLAIN), ("ibv_rc_pingpong -c -e -g 0", ["--rdma"]),
    ("ibv_srq_pingpong -c", PLAIN), ("ibv_ud_pingpong -c", PLAIN)])
def test_ping_pong(command, options):
    result = run_pairs(f"{command} -d DEVICE -n 32", options=options)
    assert clean(result)["rdma_sends"] >= 64 and "invalid data" not in result[0].stdout


def test_many_processes_share_two_functions_and_every_count_is_exact():
    counters = clean(run_pairs("ibv_rc_pingpong -d DEVICE -e -n 50", count=20))
    assert counters["rdma_sends"] == counters["tx_cqes"] == 40 * 50
    assert counters["leaked_objects"] == 0


@pytest.mark.parametrize("kind", ["send", "write", "read", "atomic"])
def test_perftest(kind):
    counters = clean(run_pairs(f"ib_{kind}_bw -d DEVICE -n 100 -F"))
    assert counters[f"rdma_{kind}s"] >= 100 and counters["most_in_flight"] > 2


def test_a_ping_pong_fails_when_its_peer_cannot_be_reached():
    done, _ = run_pairs("ibv_rc_pingpong -d DEVICE", BETWEEN="$CXSIM --link-down 0",
                        options=[*PLAIN, "--ack-timeout=8"], timeout=60)
    assert done.returncode != 0 and "transport retry counter exceeded" in done.stderr


@pytest.fixture(scope="module")
def rdma_core_tests(tmp_path_factory):
    if not RDMA_CORE_TESTS.exists():
        pytest.skip("needs python3-pyverbs, with its documentation")
    folder = tmp_path_factory.mktemp("rdma-core")
    (folder / "tests").mkdir()
    for path in RDMA_CORE_TESTS.iterdir():
        if path.is_file():
            text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            (folder / "tests" / path.name.removesuffix(".gz")).write_bytes(text)
    # They ask `ip` for the addresses of the interface, which only cxsim's programs can see.
    (folder / "ip").write_text("""#!/bin/sh
case "$*" in *cxsim*) ;; *) PATH=${PATH#*:} exec ip "$@" ;; esac
echo '[{"addr_info": [], "address": "02:00:00:00:55:00"}]'
""")
    # Newer ones first ask `rdma`, and look in sysfs if that knows of no interface.
    (folder / "rdma").write_text("#!/bin/sh\necho []\n")
    for program in "ip", "rdma":
        (folder / program).chmod(0o755)
    return folder


@pytest.mark.parametrize("name, proof", [
    ("tag_matching", "tags_matched"), ("mlx5_raw_wqe", "rdma_sends"),
    pytest.param("mlx5_dma_memcpy", "copies", marks=pytest.mark.full)])
def test_rdma_cores_own_tests(rdma_core_tests, name, proof):
    done, counters = run_counted(
        RDMA, ["/usr/bin/python3", rdma_core_tests / "tests/run_tests.py", "--dev", "mlx5_0",
               f"test_{name}"],
        PYTHONPATH=str(rdma_core_tests), PATH=f"{rdma_core_tests}:{os.environ['PATH']}")
    assert done.returncode == 0 and re.search(r"(?m)^OK$", done.stderr), done.stderr
    assert counters[proof] > 0


@pytest.mark.parametrize("transport, size, proof", [
    ("rc_v", 4096, "rdma_sends"), ("rc_x", 2048, "tags_matched"), ("rc_x", 1000000, "rendezvous")])
def test_ucx(transport, size, proof):
    usage = subprocess.run([need("ucx_perftest"), "-h"], capture_output=True, text=True).stdout
    no_mpi = "-P 0" if "MPI mode" in usage else ""
    # UCX 1.18's own choice of protocols leaves the card's rendezvous out.
    counters = clean(run_pairs(f"ucx_perftest {no_mpi} -t tag_lat -s {size} -n 20 -w 5",
                               UCX_TLS=transport, UCX_RC_TM_ENABLE="y", UCX_PROTO_ENABLE="n"))
    assert counters[proof] > 0 and (counters["rendezvous"] > 0) == (proof == "rendezvous")


def test_ucx_encodes_masked_atomics():
    # On some AMD processors UCX relaxes the order, and its atomics then need an indirect key.
    result = run_counted(RDMA, [need(BUILD / "app/test/cxsim/ucx-atomics")], UCX_TLS="rc_x",
                         UCX_NET_DEVICES="mlx5_0:1", UCX_ATOMIC_MODE="device",
                         UCX_IB_MLX5_DEVX_OBJECTS="", UCX_IB_PCI_RELAXED_ORDERING="off",
                         UCX_LOG_LEVEL="diag")
    if "mlx5dv_devx_alloc_uar" in result[0].stdout:
        pytest.skip("this UCX needs a DEVX doorbell page, which the model does not give")
    counters = clean(result)
    assert "240 atomics, 0 wrong" in result[0].stdout
    assert counters["masked_atomics"] + counters["rdma_atomics"] == 240


def test_open_mpi_keeps_its_order_while_messages_race_their_receives():
    settings = {"oob_tcp_if_include": "lo", "pml": "ucx", "pml_ucx_tls": "any",
                "pml_ucx_devices": "any", "btl": "self", "osc": "^ucx", "mpi_yield_when_idle": "1"}
    result = run_counted(
        PLAIN, [need("mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
                "-n", 2, need(BUILD / "app/test/cxsim/mpi-race")],
        UCX_TLS="rc_x,self", UCX_NET_DEVICES="mlx5_0:1", UCX_RC_TM_ENABLE="y",
        **{f"OMPI_MCA_{name}": value for name, value in settings.items()})
    counters = clean(result)
    assert "300 messages, 0 wrong words" in result[0].stdout
    assert min(counters["tags_matched"], counters["tags_unexpected"], counters["rendezvous"]) > 0
