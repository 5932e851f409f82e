# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The ConnectX rail under cxsim: against DPDK's own mlx5 driver, under faults, and its tools."""

import functools
import os
import re
import subprocess

import pytest

from cxsim.machine import CXSIM, Machine, upstream
from support.captures import CAPTURES, capture_file, frames_in
from support.harness import BUILD, DRIVER, TIMEOUT, TOP, wait_for

LONGEST_INLINE = 924
# Each mode, the longest packet that it inlines, and the nearest devargs of DPDK's driver.
MODES = {
    "auto": (None, ""),
    "never": (0, "txq_inline_mpw=0,txq_inline_max=0"),
    "always": (LONGEST_INLINE, "txqs_min_inline=0,txq_inline_mpw=924"),
    "stream": (LONGEST_INLINE, "txqs_min_inline=0,txq_inline_max=898,txq_mpw_en=0"),
    "128": (128, "txqs_min_inline=0,txq_inline_mpw=140"),
}
WAYS = ["tack-upstream", "upstream-tack", "tack-tack", "upstream-upstream"]
CHECK = TOP / "devtools/check-connectx.sh"
MEASURE = TOP / "devtools/measure-connectx.py"
ASSUMPTIONS = re.findall(r"(?m)^([a-z-]+) (?:mlx5|ethdev|measure):", CHECK.read_text())
SKIPPED_WHEN_STRIDING = {
    "a_change_that_the_card_refuses_changes_nothing",
    "a_pool_that_empties_inside_a_batch_loses_nothing",
    "a_pool_that_empties_inside_a_scattered_batch_loses_nothing",
    "a_silent_function_stands_for_its_port",
    "a_start_fails_if_the_pool_cannot_fill_the_rings",
    "a_wrong_key_costs_one_packet_in_rx",
    "an_rx_queue_holds_its_descriptors_and_no_more",
    "auto_uses_strides_only_where_nothing_shows",
    "batches_span_bursts_in_the_scalar_decoder",
    "carried_packets_take_descriptors_and_a_stop_counts_them",
    "no_queue_receives_into_a_dmabuf",
}

capture_frames = functools.cache(frames_in)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


class Crossing:
    """A testpmd that plays captures into function 0, and records what function 1 receives."""

    def __init__(self, testpmd, machine, way, devargs, options=(), eal=(), args=()):
        self.machine = machine
        self.copy = machine.control.with_name("copy.pcap")
        source = machine.control.with_name("both.pcap")
        first, second = (capture_file(name) for name in CAPTURES)
        source.write_bytes(first.read_bytes() + second.read_bytes()[24:])
        self.size = source.stat().st_size
        self.frames = capture_frames(first) + capture_frames(second)

        drivers = way.split("-")
        theirs = [n for n in (0, 1) if drivers[n] == "upstream"]
        ours = [n for n in (0, 1) if drivers[n] == "tack"]
        self.sender, self.receiver = map((theirs + ours).index, (0, 1))
        self.pmd = testpmd(
            *(f"net_tack{n},nic=mlx5_{n},{devargs['tack']}" for n in ours),
            f"net_pcap0,rx_pcap={source},tx_pcap={self.copy}",
            # One lcore both sends and receives, so the cable and the ring must hold a backlog.
            wrapper=machine.wrapper("--cable-kib=4096", *options),
            eal=["-d", DRIVER, *eal,
                 *(upstream(*theirs, devargs=devargs.get("upstream", "")) or ["--no-pci"])],
            args=["--port-topology=chained", f"--portlist=2,{self.sender},{self.receiver}",
                  "--rxd=2048", *args])
        assert "Configuring Port 2" in self.pmd.output()

    def check(self):
        self.pmd.run("set fwd io retry", "set burst tx delay 100 retry 100000", "start")
        wait_for(lambda: self.copy.stat().st_size >= self.size, "the copy")
        self.pmd.run("stop")
        self.sent, self.received = self.pmd.xstats(self.sender), self.pmd.xstats(self.receiver)
        self.tx_card, self.rx_card = self.machine.counters(0), self.machine.counters(1)
        self.pmd.quit()
        assert frames_in(self.copy) == self.frames
        assert self.tx_card["violations"] == self.rx_card["violations"] == 0
        return self


@pytest.mark.parametrize("compress", [1, 0])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("way", WAYS)
def test_both_captures_cross_unchanged(testpmd, machine, way, mode, compress):
    limit, theirs = MODES[mode]
    run = Crossing(testpmd, machine, way, {
        "tack": f"inline={mode},cqe_comp={compress}",
        "upstream": f"{theirs},rxq_cqe_comp_en={compress}".lstrip(","),
    }).check()
    total = len(run.frames)
    assert (run.rx_card["rx_minis"] > 0) == bool(compress)
    if way.startswith("tack"):
        inlined = run.sent["tx_inline_packets"]
        assert inlined + run.sent["tx_pointer_packets"] == total
        assert inlined == run.tx_card["empw_inline"] + run.tx_card["send_inline"]
        assert limit is None or inlined == sum(len(frame) <= limit for frame in run.frames)
        assert run.sent["tx_streamed_packets"] == (inlined if mode == "stream" else 0)
    if way.endswith("tack"):
        assert run.received["rx_mini_cqes"] == run.rx_card["rx_minis"]
        assert run.received["rx_full_cqes"] == total - run.rx_card["rx_minis"]


@pytest.mark.parametrize("options, proof, absent", [
    ("--min-inline", "send_both", "empw_wqes"),
    ("--no-empw --no-compression", "send_pointer", "rx_minis"),
])
def test_captures_cross_lesser_cards(testpmd, machine, options, proof, absent):
    run = Crossing(testpmd, machine, "tack-tack", {"tack": "inline=100"}, options.split()).check()
    assert run.tx_card[proof] > 0 and run.tx_card[absent] == run.rx_card[absent] == 0


def test_the_setting_is_shown_as_devargs_that_upstream_takes(testpmd, machine):
    """At a trickle the rail inlines all it can, so DPDK's driver must then inline as much."""
    def note_after_a_packet():
        pmd.run("start tx_first", "stop")
        return pmd.telemetry("/tack/port,0")["txq0"]["note"]

    pmd = testpmd("net_tack0,nic=mlx5_0", wrapper=machine.wrapper("--sink"),
                  args=["--forward-mode=rxonly", "--burst=1"])
    assert "txq_inline_mpw=0," in note_after_a_packet()
    wait_for(lambda: "txq_inline_mpw=0," not in note_after_a_packet(), "a change")
    devargs = note_after_a_packet().removeprefix("as mlx5 ")
    pmd.quit()
    run = Crossing(testpmd, machine, "upstream-tack", {"tack": "", "upstream": devargs}).check()
    inlined = run.tx_card["empw_inline"] + run.tx_card["send_inline"]
    assert inlined >= 0.95 * sum(len(frame) <= LONGEST_INLINE for frame in run.frames)


def test_a_device_goes_by_three_names_and_says_when_it_is_removed(testpmd, machine):
    pmd = testpmd("net_tack0,nic=mlx5_0", "net_tack1,nic=cxsim1", "net_tack2,nic=c2:00.0",
                  wrapper=machine.wrapper("--functions=4"), args=["--rxd=256"])
    for port in range(3):
        assert f"02:00:00:00:55:0{port}" in pmd.run(f"show port {port} macs")
    machine.change("--remove=2")
    pmd.expect("device removal event")


@pytest.mark.parametrize("option, nic, advice", [
    ("--functions=2", "mlx5_7", "no such device; name one of: mlx5_. mlx5_."),
    ("--infiniband=0", "mlx5_0", "an InfiniBand port; make it Ethernet with"),
    ("--no-net-raw", "mlx5_0", "raw queue: .* run as root, or with CAP_NET_RAW"),
    ("--memlock=2000000", "mlx5_0", "register an Rx pool: .* locked memory.*ulimit -l"),
])
def test_an_unfit_machine_gets_a_line_that_says_what_to_do(testpmd, machine, option, nic, advice):
    pmd = testpmd(f"net_tack0,nic={nic}", wrapper=machine.wrapper(option),
                  args=["--disable-device-start"])
    pmd.run("port start all")
    assert len(re.findall(f"(?m)net_tack: .*{advice}", pmd.output())) == 1


def test_without_net_admin_the_port_runs_but_keeps_its_mtu(testpmd, machine):
    pmd = testpmd("net_tack0,nic=mlx5_0", wrapper=machine.wrapper("--no-net-admin"))
    assert pmd.link_is_up(0)
    shown = pmd.run("port stop 0", "port config mtu 0 2000", "show port info 0")
    assert "needs CAP_NET_ADMIN; or first run: ip link set cxsim0 mtu 2000" in shown
    assert "MTU: 1500" in shown


def under_cxsim(options, *command, **environment):
    done = subprocess.run([CXSIM, *options.split(), "--", *command], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=10 * TIMEOUT,
                          env={**os.environ, "TACK_BUILD": str(BUILD), **environment})
    print(done.stdout)
    return done


@pytest.mark.parametrize("options", [
    "--wrap --strict-reset",
    pytest.param("--batch=256", marks=pytest.mark.full),
    pytest.param("--no-empw --batch=9", marks=pytest.mark.full),
])
def test_rings_memory_flows_and_faults(options):
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    done = under_cxsim(f"--counters {options}", BUILD / "app/test/mlx5/test-mlx5",
                       f"--lcores=0@({cpus})", "--no-pci", "--no-huge", "-m", "256", "--no-shconf",
                       "--no-telemetry", "--", "nic=mlx5_0", "nic=mlx5_1")
    assert done.returncode == 0
    assert set(re.findall(r"SKIPPED \] ([a-z]\S+)\n", done.stdout)) == {
        "a_silent_function_stands_for_its_port"}
    # Three tests spoil a key on purpose.
    assert ["not registered" in line for line in re.findall("violation: .*", done.stdout)] == [
        True] * 3
    assert ("mlx5_1 wrapped_batches 0\n" not in done.stdout) == ("--wrap" in options)


@pytest.mark.parametrize("pattern, skips", [
    ("*rx_*error*", set()), pytest.param("*", SKIPPED_WHEN_STRIDING, marks=pytest.mark.full),
], ids=["errors", "all"])
def test_the_same_with_striding_queues(pattern, skips):
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    done = under_cxsim("--wrap --strict-reset", BUILD / "app/test/mlx5/test-mlx5",
                       f"--lcores=0@({cpus})", "--no-pci", "--no-huge", "-m", "256", "--no-shconf",
                       "--no-telemetry", "--", "nic=mlx5_0,mprq=1", "nic=mlx5_1,mprq=1", pattern)
    assert done.returncode == 0 and "OK ] a_fatal_rx_error" in done.stdout
    assert set(re.findall(r"SKIPPED \] ([a-z]\w+)\b(?!:)", done.stdout)) == skips


# The check for the owner of a card.


def verdicts(done):
    return dict(re.findall(r"(?m)^([a-z-]+) +(confirmed|FAILED|not exercised)", done.stdout))


@pytest.mark.parametrize("names", [
    pytest.param(["min-inline", "recovery", "interrupts"], id="some"),
    pytest.param([name for name in ASSUMPTIONS if name != "inlining"], id="all",
                 marks=pytest.mark.full),
])
def test_the_check_passes_on_a_model_that_pads_and_drops(names):
    done = under_cxsim("--lossy --pad --multi-pf", CHECK, "mlx5_0", "mlx5_1", *names)
    assert done.returncode == 0 and verdicts(done) == dict.fromkeys(names, "confirmed")
    assert "confirms nothing about a card" in done.stdout


@pytest.mark.parametrize("option, name, verdict", [
    ("--tx-error=0:50:2:1", "recovery", "FAILED"),
    ("--batch=1", "compression", "not exercised"),
])
def test_the_check_tells_when_an_assumption_is_not_met(tmp_path, option, name, verdict):
    done = under_cxsim(option, CHECK, "mlx5_0", "mlx5_1", name, TMPDIR=str(tmp_path))
    assert done.returncode == 1 and verdicts(done) == {name: verdict}
    assert os.path.getsize(re.search(r"see (.*)", done.stdout)[1]) > 0


@pytest.mark.parametrize("arguments, stub, complaint", [
    ("mlx5_0", "", "usage"),
    ("mlx5_0 mlx5_0", "", "usage"),
    ("mlx5_0 mlx5_9", "", "mlx5_9: no such device"),
    ("mlx5_0 mlx5_1 wqe", "", "wqe: no such assumption"),
    ("mlx5_0 mlx5_1", "sysctl", "cxsim0 must be silent"),
    ("mlx5_0 mlx5_1", "ip", "cxsim0 has an address"),
])
def test_the_check_refuses_in_one_line(tmp_path, arguments, stub, complaint):
    if stub:
        (tmp_path / stub).write_text("#!/bin/sh\necho 0\n")
        (tmp_path / stub).chmod(0o755)
    done = under_cxsim("", CHECK, *arguments.split(), PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 1 and complaint in done.stdout and done.stdout.count("\n") == 1


def test_the_manual_lists_what_the_check_checks():
    manual = (TOP / "doc/connectx.md").read_text()
    section = manual.split("## What only a card")[1].split("\n## ")[0]
    assert re.findall(r"(?m)^\| `([a-z-]+)` \|", section) == ASSUMPTIONS and len(ASSUMPTIONS) > 10


# The measurements. Only the instruction counts are the same on a busy machine.


@pytest.mark.full
def test_the_check_compares_inline_settings(tmp_path):
    done = under_cxsim("--sink --time-scale=50", CHECK, "mlx5_0", "mlx5_1", "inlining",
                       TMPDIR=str(tmp_path))
    assert len(re.findall(r"(?m)^\| \d+ bytes \| [\d.]+ \|", done.stdout)) == 4


@pytest.mark.full
def test_bursts_take_no_more_instructions_than_upstreams():
    if b"__asan_init" in (BUILD / "devtools/connectx-load").read_bytes():
        pytest.skip("valgrind cannot run a sanitized program")
    subprocess.run([MEASURE, "instructions"], check=True, timeout=20 * TIMEOUT,
                   env={**os.environ, "TACK_BUILD": str(BUILD)})
