# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The messaging library: one suite on both transports, launchers, limits and the examples."""

import csv
import os
import re
import shutil
import subprocess
import tempfile

import pytest

from support.guest import run_in_guest
from support.harness import BUILD, TOP, alone_on_loopback

SUITE = BUILD / "app/test/msg/msg-suite"
KILLS = BUILD / "app/test/msg/msg-kills"
EXAMPLES = ["allreduce", "parity", "remote-memory", "tagmatch"]
JOBS = [(ranks, engine) for ranks in (2, 3, 8) for engine in ("inline", "thread")]
# Even ranks use one device and odd ranks the other.
TWO_DEVICES = "transport=verbs,group=rxe0,group=rxe1"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
          "--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
# Cases that must run, not skip, given so many ranks.
MILESTONES = {"tag_races": 1, "queue_relay": 1, "remote_pointer": 1, "collective_allreduce": 1,
              "death_in_a_transfer": 2, "parity_any_two": 3, "parity_members_die": 8}
GUIDE_FRAME = """#include <assert.h>
#include "ranks.h"
static void run(struct tack_msg *msg) {
int rank = tack_msg_rank(msg), size = tack_msg_size(msg);
struct tack_msg_completion done;
struct tack_msg_op op;
%s}
int main(int argc, char **argv) {
return start_ranks(&(struct example){ NULL, 6, 6, run }, argc, argv);
}
"""

needs_mpirun = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI's mpirun")


def run(*argv, **environment):
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=300,
                          env={**os.environ, **environment})


def mpirun(*argv):
    """Open MPI 5 takes the loopback interface only where there is no other."""
    return run(*alone_on_loopback(), *MPIRUN, *argv)


def passed(done):
    """The cases that a run of the suite passed."""
    assert done.returncode == 0, done.stdout + done.stderr
    return set(re.findall(r"(?m)^ok (\w+)$", done.stdout))


def check_suite(done, ranks, engine):
    cases = passed(done)
    assert cases >= {name for name, least in MILESTONES.items() if ranks >= least}
    assert ("collective_offloaded" in cases) == (engine == "thread")
    return cases


def memory_kib(done):
    assert passed(done) == {"limit_idle_memory"}
    return int(re.search(r"memory (\d+)", done.stdout)[1])


@pytest.mark.parametrize("ranks, engine", [(1, "inline"), (5, "inline"), *JOBS])
def test_suite_on_shared_memory(ranks, engine):
    check_suite(run(SUITE, ranks, f"engine={engine}"), ranks, engine)


@pytest.mark.parametrize("engine", ["inline", "thread"])
@pytest.mark.parametrize("first_part", [0, 1])
def test_tags_with_a_small_first_part(first_part, engine):
    options = f"engine={engine},engine_tags={first_part}"
    assert len(passed(run(SUITE, 3, options, "tag_masks", "tag_cancel", "tag_races"))) == 3


@pytest.mark.parametrize("engine", ["inline", "thread"])
@pytest.mark.parametrize("seed, trials", [(1, 36), pytest.param(2, 90, marks=pytest.mark.full)])
def test_ranks_die_at_random_points_of_collective_calls(seed, trials, engine):
    done = run(KILLS, seed, trials, f"engine={engine}")
    assert (done.returncode, done.stdout) == (0, f"{trials} trials passed\n"), done.stderr


@pytest.mark.parametrize("engine", ["inline", "thread"])
def test_a_shortage_cuts_nobody_off(engine):
    assert len(passed(run(SUITE, 2, f"engine={engine}", "shortage_"))) == 11


@pytest.mark.full
@pytest.mark.parametrize("ranks, engine", [(2, "inline"), (3, "thread")])
def test_a_lasting_shortage_hangs_nobody(ranks, engine):
    assert len(passed(run(SUITE, ranks, f"engine={engine}", "lasting_shortage_"))) == 3


def test_costs_do_not_depend_on_order():
    assert len(passed(run(SUITE, 2, "", "cost_"))) == 3


@pytest.mark.full
@pytest.mark.parametrize("options", ["direct_copy=0", "copies=1", "copies=2"])
def test_longest_message(options):
    assert passed(run(SUITE, 2, options, "limit_longest_message"))


def test_256_ranks_and_their_memory():
    cases = ["tag_any_source", "collective_allgather", "collective_same_bits"]
    assert passed(run(SUITE, 256, "", *cases)) == set(cases)
    few, many = (memory_kib(run(SUITE, ranks, "", "limit_idle_memory")) for ranks in (2, 256))
    assert 0 < (many - few) / 254 <= 512


@needs_mpirun
def test_suite_under_mpirun():
    assert "collective_allreduce" in passed(mpirun("-n", 3, SUITE, 0, ""))


@needs_mpirun
def test_a_context_follows_a_closed_one_under_mpirun():
    assert passed(mpirun("-n", 3, SUITE, 0, "", "launched_reopen")) == {"launched_reopen"}


@needs_mpirun
@pytest.mark.parametrize("ranks", [2, 3, pytest.param(8, marks=pytest.mark.full)])
def test_collectives_agree_with_open_mpi(ranks):
    program = BUILD / "app/test/msg/msg-agree-mpi"
    if not program.exists():
        pytest.skip("built without Open MPI")
    done = mpirun("-n", ranks, program)
    assert (done.returncode, done.stdout) == (0, "148 results agree\n"), done.stderr


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    program = BUILD / f"examples/tack-{name}"
    for done in run(program), run(program, 3, TACK_MSG_OPTIONS="engine=thread"):
        assert done.returncode == 0, done.stderr
        assert re.search(r"(?m)^ok: .* over shm$", done.stdout)
    assert run(program, "many").returncode == 2
    refused = run(program, TACK_MSG_OPTIONS="engine=steam")
    assert refused.returncode == 1 and "engine is 'steam'" in refused.stderr


def test_the_programs_of_the_guide_run(tmp_path):
    """The first is whole. The others are parts of what six ranks do."""
    first, *parts = re.findall(r"(?s)```c\n(.*?)```", (TOP / "doc/messaging.md").read_text())
    (tmp_path / "hello.c").write_text(first)
    (tmp_path / "parts.c").write_text(GUIDE_FRAME % "".join(f"{{\n{part}}}\n" for part in parts))
    library = BUILD / "lib/msg"
    # A library built with sanitizers needs them in the program too.
    flags = ["-fsanitize=address,undefined"] if "asan" in run("ldd", SUITE).stdout else []
    for name in "hello", "parts":
        done = run("cc", "-Wall", "-Werror", *flags, "-o", tmp_path / name, tmp_path / f"{name}.c",
                   f"-I{TOP}/lib/msg/include", f"-I{TOP}/examples", f"-L{library}", "-ltack_msg",
                   f"-Wl,-rpath,{library}")
        assert done.returncode == 0, done.stderr
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
        done = run("sh", "-c", '"$0" 1 & "$0" 0 && wait $!', tmp_path / "hello",
                   TACK_RUNTIME_DIR=sockets)
    assert sorted(done.stdout.splitlines()) == [f"rank {1 - peer}: 6 bytes from rank {peer}: hello"
                                                for peer in (1, 0)], done.stderr
    done = run(tmp_path / "parts")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("cases, contenders", [
    ("*", "tack,isa-l"), pytest.param("latency_8,barrier", "*", marks=pytest.mark.full)])
def test_benchmark_measures(cases, contenders):
    done = run(BUILD / "app/tack-bench", "msg", "--csv", "-r", 1, "-c", cases, "-w", contenders)
    assert done.returncode == 0, done.stderr
    rows = {(row["case"], row["contender"]) for row in csv.DictReader(done.stdout.splitlines())
            if float(row["median"]) > 0}
    if contenders != "*":
        assert rows >= {("rate_8", "tack"), ("posted_1000", "tack"), ("parity_8_2", "isa-l")}
    elif "skipped" in done.stderr:
        pytest.skip("built without UCX or Open MPI")
    else:
        assert rows >= {("latency_8", "ucx"), ("barrier", "openmpi"), ("barrier", "openmpi-tack")}


def test_benchmark_names_an_unknown_case():
    done = run(BUILD / "app/tack-bench", "msg", "-c", "steam")
    assert done.returncode == 2 and "no case 'steam'" in done.stderr


@pytest.fixture(scope="module")
def guest():
    """The shorter runs on Soft-RoCE, in one boot."""
    both = "transport=verbs,merge=sys"
    quick = "HWLOC_PLUGINS_PATH=/none"
    return run_in_guest({
        "round_robin": f"{SUITE} 3 {both} nics_share tag_len remote_p remote_at death_in_a_t",
        "uneven": f"{SUITE} 2 'transport=verbs,group=[rxe0,rxe1],group=rxe1' tag_len remote_p",
        "local": f"{SUITE} 2 {both},policy=local nics_differ tag_len",
        "alone": f"TACK_MSG_OPTIONS={both} {quick} {BUILD}/app/test/test-msg-alone",
        "mixed": f"SUITE_RANKS_PER_HOST=2 {quick} {SUITE} 4 group=rxe0,group=rxe1 mixed_u mixed_h "
                 "tag_len remote_at collective_allg death_in_a_t death_by_c",
        # mpirun refuses the guest's name, "(none)".
        "mpirun": f"hostname guest && {' '.join(MPIRUN)} -n 2 {SUITE} 0 {TWO_DEVICES} tag_len",
        **{f"memory {ranks}": f"{SUITE} {ranks} {both} limit_idle_memory" for ranks in (2, 8)},
        **{name: f"TACK_MSG_OPTIONS={TWO_DEVICES} {BUILD}/examples/tack-{name} 3"
           for name in EXAMPLES},
    }, timeout=1800)


@pytest.mark.full
@pytest.mark.parametrize("ranks, engine", JOBS)
def test_suite_on_soft_roce(ranks, engine):
    # Each of its many jobs would load hwloc's plugins again, which is slow under emulation.
    command = f"HWLOC_PLUGINS_PATH=/none {SUITE} {ranks} {TWO_DEVICES},engine={engine}"
    done = run_in_guest({"suite": command}, timeout=1800)["suite"]
    assert "guard_wrong_key_or_range" in check_suite(done, ranks, engine)


@pytest.mark.full
def test_several_nics(guest):
    assert "nics_share_a_message" in passed(guest["round_robin"])
    assert "remote_put_and_get" in passed(guest["uneven"])
    assert "nics_differ_by_rank" in passed(guest["local"])


@pytest.mark.full
def test_contexts_that_are_alone_on_soft_roce(guest):
    assert guest["alone"].returncode == 0, guest["alone"].stdout + guest["alone"].stderr


@pytest.mark.full
def test_a_job_on_two_hosts_on_soft_roce(guest):
    assert passed(guest["mixed"]) >= {"mixed_uses_both", "remote_atomics", "death_in_a_transfer"}


@pytest.mark.full
def test_soft_roce_under_mpirun(guest):
    assert passed(guest["mpirun"]) == {"tag_lengths"}


@pytest.mark.full
def test_memory_for_each_peer_on_soft_roce(guest):
    each = (memory_kib(guest["memory 8"]) - memory_kib(guest["memory 2"])) / 6
    print(f"{each:.0f} KiB for each peer")
    assert 0 < each <= 512


@pytest.mark.full
@pytest.mark.parametrize("name", EXAMPLES)
def test_example_on_soft_roce(guest, name):
    assert guest[name].returncode == 0, guest[name].stderr
    assert re.search(r"(?m)^ok: .* over verbs$", guest[name].stdout)
