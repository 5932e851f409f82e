# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""tack-bench link: what it measures, refuses and cleans up. No test depends on a speed."""

import csv
import gzip
import os
import re
import shutil
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.harness import BUILD, TIMEOUT, TOP, wait_for

BENCH = BUILD / "app/tack-bench"
PEERS = {"memif", "memif-zc-tx", "memif-zc-rx", "vhost-split-rx", "vhost-split-tx",
         "vhost-packed-rx", "vhost-packed-tx"}
PEERS |= {f"{name}-2k" for name in PEERS}
PEERS |= {"vhost-vector-rx", "vhost-vector-tx"}
FIXED = {"tack-never", "tack-always", "tack-stream"}


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    """A folder short enough for sockets, which every run must leave empty."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)
        assert os.listdir(folder) == []


def link(*arguments, status=0):
    result = subprocess.run([BENCH, "link", *map(str, arguments)], capture_output=True, text=True,
                            timeout=4 * TIMEOUT)
    assert result.returncode == status, result.stderr
    return result


def measure(*arguments):
    """Runs one short round, with nothing skipped. Returns the rows by case and contender."""
    result = link("--csv", "--rounds=1", "--warm-ms=1", "--turn-ms=2", *arguments)
    assert "skipped" not in result.stderr
    return {(row["case"], row["contender"]): row
            for row in csv.DictReader(result.stdout.splitlines())}


def contenders(rows, case, unit="Mpps"):
    return {name for (row_case, name), row in rows.items()
            if row_case == case and row["unit"] == unit and float(row["median"]) > 0}


def pcap(lengths, link_type=1):
    return struct.pack("<IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 65535, link_type) + b"".join(
        struct.pack("<IIII", 0, 0, length, length) + bytes(i % 251 for i in range(length))
        for length in lengths)


def test_the_table_has_every_contender():
    rows = measure("--suite=table")
    ports = {"tack", "tack-never-lend"} | FIXED | PEERS
    for case in ("64", "imix", "1500", "9000", "1500+recv=300"):
        assert contenders(rows, case) == ports | {"bare-plain", "bare-stream"}
    assert contenders(rows, "1500+heads") == ports | {"tack-lend"}
    assert contenders(rows, "64+rtt", "ns") == contenders(rows, "64+rtt p99", "ns") == ports
    for (case, _), row in rows.items():
        if row["speedup"]:
            assert row["best_peer"] in PEERS
            ratio = float(row["median"]) / float(rows[case, row["best_peer"]]["median"])
            assert float(row["speedup"]) == pytest.approx(
                1 / ratio if row["unit"] == "ns" else ratio, abs=0.001)


def test_more_cases_than_ports_run_in_batches():
    sizes = [str(64 + i) for i in range(34)]
    rows = measure("-c", ",".join(sizes), "-w", "tack")
    assert all(contenders(rows, size) == {"tack"} for size in sizes)


def test_two_suites_keep_their_rows_apart():
    rows = measure("-s", "table,sizes", "-c", "64", "-w", "memif")
    assert rows["64", "memif"]["turns"] == rows["64 (sizes)", "memif"]["turns"] == "1"


def test_options_shape_the_cases_and_devargs_are_quoted():
    rows = measure("--size=65", "--burst=5", "--send-load=10", "--recv-load=20", "-w", "MEMIF",
                   "-d", "inline=128,cqe_comp=0")
    assert contenders(rows, "65+burst=5+send=10+recv=20") == {"memif", "tack:inline=128,cqe_comp=0"}


def test_a_chain_forwards_through_every_port():
    cases = "1500+heads+chain=8", "imix+chain=2+burst=7"
    rows = measure("-c", ",".join(cases), "-w", "tack,tack-never-lend,peers")
    assert all(contenders(rows, case) == {"tack", "tack-never-lend"} | PEERS for case in cases)
    assert "even length" in link("-c", "64+chain=3", status=2).stderr


@pytest.mark.parametrize("case, unit, names", [
    ("65+csum", "Mpps", {"tack", "memif", "vhost-packed-rx"}),
    ("1500+lro", "Mpps", {"tack", "vhost-split-tx"}),
    ("63488+tso+burst=4", "Gbit/s", {"tack", "vhost-split-tx", "vhost-packed-rx-2k"}),
])
def test_offloads_arrive_as_they_should(case, unit, names):
    assert contenders(measure("-c", case, "-w", ",".join(names)), case, unit) == names


def test_tcp_gives_the_rate_that_iperf3_reports():
    if shutil.which("iperf3") is None or not os.access("/dev/net/tun", os.W_OK) or subprocess.run(
            ["unshare", "--net", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs iperf3, taps and network namespaces")
    names = {"tack", "tack-plain-rx", "tack-tap", "memif", "vhost-split-rx", "vhost-packed-tx"}
    rows = measure("-c", "tcp", "-w", ",".join(names), "--warm-ms=0", "--turn-ms=1")
    assert contenders(rows, "tcp", "Gbit/s") == names
    assert 0 <= float(rows["idle", "tack-tap"]["median"]) <= 100


def test_the_library_stands_in_for_either_port():
    rows = measure("-s", "library")
    for case in "64", "imix", "1500":
        assert contenders(rows, case) == {"tack", "tack-lib-tx", "tack-lib-rx", "tack-lib"}


def test_tcp_is_skipped_without_iperf3(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    output = link("-r1", "-c", "64,tcp", "-w", "tack").stdout
    assert re.search(r"tack +skipped: it needs iperf3", output)


def test_links_that_exchange_buffers_run_beside_peers_that_would_stop_them():
    cases = "1500+heads+chain=8", "9000"
    rows = measure("-c", ",".join(cases), "-w", "arena,memif-zc-tx,vhost-split-rx")
    for case in cases:
        assert contenders(rows, case) == {"tack-exchange", "tack-exchanged", "tack-alloc",
                                          "memif-zc-tx", "vhost-split-rx"}


@pytest.mark.full
def test_a_link_that_was_to_exchange_and_copies_is_skipped():
    refusal = link("-c", "64", "-w", "memif", "-d", "exchange=1,share=0", "--rounds=1")
    assert "do not trust each other" in refusal.stdout + refusal.stderr


def test_a_load_is_really_spent():
    rows = measure("-c", "64+send=100000+burst=1,64+recv=100000+burst=1", "-w", "memif",
                   "--warm-ms=0", "--turn-ms=20")
    # No TSC runs at 10 GHz.
    assert all(float(row["median"]) < 0.1 for row in rows.values() if row["unit"] == "Mpps")


def test_refused_devargs_are_skipped_with_the_drivers_reason():
    output = link("-r1", "-c64", "-w", "memif", "-d", "inline=sideways").stdout
    assert re.search(r"tack:inline=sideways +skipped: .*sideways", output)
    assert re.search(r"memif +Mpps", output)


def test_a_run_that_measures_nothing_fails():
    assert "nothing could be measured" in link("-c64", "-w", "tack-rss-1x4", status=1).stderr


@pytest.mark.parametrize("suite, case, unit, names", [
    ("rss", "64+flows", "Mpps", {"tack", "tack-rss-1x4", "tack-rss-4x4"}),
    ("scale", "1500+flows", "Mpps", {"tack", "tack-ring-10240"}),
    ("rules", "64+flows=1024", "Mpps", {"tack", "tack-rules-queues", "tack-rules-both"}),
    ("rails", "64+flows", "cycles", {"ring", "tack-port", "tack-port-local", "tack-port-handoff"}),
])
def test_suite(suite, case, unit, names):
    assert contenders(measure("--suite", suite), case, unit) >= names


def test_shifting_traffic_gives_a_time_series(tmp_path):
    rows = measure("-s", "shifting", "-c", "64,9000+burst=3", "--time-series", tmp_path / "series")
    assert contenders(rows, "shifting") == {"tack"} | FIXED
    series = [(row["case"], int(row["time_ns"]))
              for row in csv.DictReader((tmp_path / "series").read_text().splitlines())
              if row["contender"] == "tack"]
    assert series == [("64" if ms < 40 else "9000+burst=3", ms * 10**6) for ms in range(80)]


def test_a_short_soak_loses_nothing_and_does_not_grow():
    rows = measure("-s", "soak")
    assert float(rows["soak", "packets checked"]["median"]) > 0
    for what in ("drops", "growth in descriptors", "growth in mappings"):
        assert float(rows["soak", what]["median"]) == 0


def test_a_capture_is_replayed_as_the_demo_reads_it(tmp_path):
    (tmp_path / "in.pcap").write_bytes(gzip.compress(pcap([42, 60, 1514, 3000, 77])))
    rows = measure("--capture", tmp_path / "in.pcap", "-w", "tack,memif")
    assert contenders(rows, "capture") == {"tack", "memif"}


@pytest.mark.parametrize("content, message", [
    (None, "no such file"),
    (b"not a capture, but long enough", "is not a pcap"),
    (pcap([]), "holds no packets"),
    (pcap([13, 9015]), "cannot be replayed"),
    (pcap([60, 60])[:-1], "truncated"),
    (pcap([60], link_type=101), "not Ethernet"),
], ids=["missing", "text", "empty", "unfit", "truncated", "raw-ip"])
def test_a_bad_capture_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "in.pcap").write_bytes(content)
    [line] = link("--capture", tmp_path / "in.pcap", status=2).stderr.splitlines()
    assert "in.pcap" in line and message in line


@pytest.mark.parametrize("arguments, word", [
    ("--fast", "--fast"), ("--rounds", "needs a value"), ("table", "'table'"),
    ("-s nope", "'nope'"), ("-w nope", "'nope'"), ("-c 63", "'63'"), ("-c 9015", "'9015'"),
    ("-c 64+fast", "'fast'"), ("-c ,", "--case"), ("--burst 257", "'257'"), ("-r 0", "'0'"),
    ("-c capture", "--capture"), ("-r 1 -t 1", "not both"), ("--cpus 0", "two CPUs"),
    ("-c 65281+tso", "'65281'"), ("-c 64+csum+rtt", "one way"), ("-c tcp+heads", "no suffix"),
    ("--cpus 1023,1023", "CPU 1023"), ("--driver /nowhere", "/nowhere"),
])
def test_a_wrong_command_line_gets_one_line(arguments, word):
    [line] = link(*arguments.split(), status=2).stderr.splitlines()
    assert word in line


@pytest.fixture
def running():
    """A long run that has begun its turns, and the process ids of its two ends."""
    with subprocess.Popen([BENCH, "link", "-c64", "-w", "memif", "-t600"], text=True,
                          stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            assert any("0%" in line for line in process.stderr)
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            yield process, list(map(int, children.split()))
        finally:
            process.terminate()


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("victim", [0, 1])
def test_the_death_of_an_end_ends_the_run(running, victim):
    process, ends = running
    os.kill(ends[victim], signal.SIGKILL)
    assert process.wait(TIMEOUT) == 1
    assert "died: Killed" in process.stderr.read()
    assert all(map(has_ended, ends))


def test_a_signal_ends_the_run_and_cleans_up(running):
    process, ends = running
    process.terminate()
    assert process.wait(TIMEOUT) == -signal.SIGTERM
    assert all(map(has_ended, ends))


def test_the_ends_do_not_outlive_a_killed_supervisor(running, scratch):
    process, ends = running
    process.kill()
    wait_for(lambda: all(map(has_ended, ends)), "the ends to go")
    for folder in scratch.iterdir():
        shutil.rmtree(folder)


def test_the_page_repeats_a_run_whose_turns_had_no_placement(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/tack-bench").write_text(f"""#!/bin/sh
        [ -e {tmp_path}/ran ] && placement=near || placement=mixed
        touch {tmp_path}/ran
        echo case,contender,unit,median,placement,q1,q3,turns,speedup,best_peer
        echo capture,memif,Mpps,2,near,2,2,1,,
        echo capture,tack,Mpps,7.25,$placement,7,8,1,3.6,memif
        """)
    (tmp_path / "app/tack-bench").chmod(0o755)
    page = tmp_path / "performance.md"
    page.write_text("<!-- begin capture -->\n<!-- end capture -->")
    subprocess.run([TOP / "devtools/performance.py", "--build", tmp_path, "--doc", tmp_path,
                    "--limit=0", "--capture=in.pcap", "capture"], check=True)
    assert "7.25 / – Mpps" in page.read_text(encoding="utf-8")


@pytest.mark.full
def test_one_command_rewrites_the_page_and_plots(tmp_path):
    page = tmp_path / "performance.md"
    blocks = re.compile(r"(<!-- begin \w+ -->\n)(.*?)(?=<!-- end)", re.S)
    prose = blocks.sub(r"\1", (TOP / "doc/performance.md").read_text())
    page.write_text(prose)
    (tmp_path / "in.pcap").write_bytes(pcap([60, 1514]))
    command = [TOP / "devtools/performance.py", "--build", BUILD, "--doc", tmp_path, "--limit=0"]
    subprocess.run([*command, "--scale=0.02", "--capture", tmp_path / "in.pcap"], check=True)
    subprocess.run([*command, "--scale=0.001", "soak"], check=True)
    assert all(re.search(r"\d", text) for _, text in blocks.findall(page.read_text()))
    assert blocks.sub(r"\1", page.read_text()) == prose
    assert "vhost-user" in (tmp_path / "performance-sizes.svg").read_text()
    assert "inline=auto" in (tmp_path / "performance-shifting.svg").read_text()
