#!/usr/bin/python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Measures Tack, and rewrites the figures in doc/performance.md and its two plots.

Run it on a quiet machine after a build. All sections but the soak take about four minutes. Then,
until five and a half have passed, it waits for the cores to move, and repeats the sections that
saw too little of their new placement.
"""

import argparse
import contextlib
import csv
import importlib
import itertools
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from testpmd_prompt import Testpmd, TestpmdError

TOP = Path(__file__).resolve().parents[1]
PLACEMENTS = ("near", "far")
FIXED = ("tack-never", "tack-always", "tack-stream")
UNSEEN = "–"
MOVED = "after the cores move"
ENOUGH_TURNS = 10
MOST_TRIES = 30
TESTPMD_PATIENCE_S = 20

Row = dict[str, str]
Rates = dict[str, float]


class Failure(Exception):
    """Ends the run with one line."""


class Figures:
    """The CSV of one tack-bench run."""

    def __init__(self, text: str = "") -> None:
        self.rows: list[Row] = list(csv.DictReader(text.splitlines()))

    def turns(self, case: str, placement: str) -> float:
        return statistics.median([int(row["turns"]) for row in self.select(
            case=case, placement=placement)] or [0])

    def is_placed(self) -> bool:
        """A turn has no placement if the cores moved during it, or an end was kept waiting."""
        rows = self.select(contender="tack") or [row for row in self.rows if row["case"] != "cores"]
        return any(row["placement"] in PLACEMENTS for row in rows)

    def select(self, **wanted: str) -> list[Row]:
        return [row for row in self.rows if wanted.items() <= row.items()]

    def values(self, column: str, **wanted: str) -> list[str]:
        return list(dict.fromkeys(row[column] for row in self.select(**wanted)))

    def cell(self, case: str, contender: str, column: str = "median", scale: float = 1) -> str:
        """Near, then far."""
        def one(placement: str) -> str:
            rows = self.select(case=case, contender=contender, placement=placement)
            if not rows or not rows[0][column]:
                return UNSEEN
            return rows[0][column] if column in ("best_peer", "turns") else number(
                float(rows[0][column]) * scale)

        return " / ".join(map(one, PLACEMENTS))


def number(value: float) -> str:
    return f"{value:.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    titles = list(head)
    lines = [titles, ["---"] * len(titles), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


class Bench:
    """Where things are, and how long to measure."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.build: Path = options.build.resolve()
        self.doc: Path = options.doc
        self.capture: Path | None = options.capture
        self.scale: float = options.scale
        self.scratch = scratch
        self.earlier: dict[str, Figures] = {}
        self.testpmd_rounds: dict[tuple[str, int], dict[str, list[Rates]]] = {}
        # The placements of which the current section has seen too little.
        self.lacking: set[str] = set()
        allowed = sorted(os.sched_getaffinity(0))
        if len(allowed) < 2:
            raise Failure("this needs two CPUs")
        self.cpus: list[str] = options.cpus.split(",") if options.cpus else list(
            map(str, allowed[-2:]))

    def run(self, *arguments: str) -> Figures:
        argv = [str(self.build / "app/tack-bench"), *arguments, "--csv", "--cpus",
                ",".join(self.cpus)]
        result = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=False,
                                env={**os.environ, "TMPDIR": str(self.scratch)})
        if result.returncode != 0:
            raise Failure(f"tack-bench {' '.join(arguments)} failed")
        return Figures(result.stdout)

    def merge(self, key: str, figures: Figures) -> Figures:
        """For each case and placement, keeps the run that had the most turns in it."""
        earlier = self.earlier.get(key, Figures())
        order = figures.values("case")
        for case, placement in itertools.product({*order, *earlier.values("case")}, PLACEMENTS):
            if earlier.turns(case, placement) > figures.turns(case, placement):
                figures.rows = earlier.select(case=case, placement=placement) + [
                    row for row in figures.rows
                    if (row["case"], row["placement"]) != (case, placement)]
            if case != MOVED and figures.turns(case, placement) < ENOUGH_TURNS:
                self.lacking.add(placement)
        figures.rows.sort(key=lambda row: (order + [row["case"]]).index(row["case"]))
        self.earlier[key] = figures
        return figures

    def length(self, seconds: int) -> str:
        return f"--seconds={max(1, round(seconds * self.scale))}"

    def link(self, seconds: int, *arguments: str) -> Figures:
        for _ in range(MOST_TRIES):
            figures = self.run("link", self.length(seconds), *arguments)
            if figures.is_placed():
                return self.merge(arguments[0], figures)
        raise Failure("the machine was too busy to tell near from far")

    def placement(self) -> str:
        try:
            return self.run("cores").rows[0]["placement"]
        except Failure:  # other work kept one of the two threads waiting
            return "mixed"


@contextlib.contextmanager
def plot(path: Path, figures: Figures) -> Iterator[list[tuple[str, Any]]]:
    """Gives a panel for each placement that was seen, and saves them."""
    seen = [p for p in PLACEMENTS if figures.select(contender="tack", placement=p)]
    importlib.import_module("matplotlib").rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "tack"})
    figure = importlib.import_module("matplotlib.figure").Figure(
        figsize=(9, 0.6 + 3 * len(seen)), layout="constrained")
    panels = list(zip(seen, figure.subplots(len(seen), 1, squeeze=False).flat))
    yield panels
    for placement, axes in panels:
        axes.set_title(f"Cores {placement}", loc="left")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def plot_sizes(path: Path, figures: Figures) -> None:
    lines = (("Tack", "tack", "o-"), ("memif, best mode", "memif", "s-"),
             ("vhost-user, best mode", "vhost", "^-"), ("bare copy", "bare", "k:"))
    with plot(path, figures) as panels:
        for placement, axes in panels:
            for label, family, style in lines:
                best: dict[int, float] = {}
                for row in figures.select(placement=placement, unit="Mpps"):
                    if row["contender"].startswith(family):
                        size = int(row["case"])
                        best[size] = max(best.get(size, 0), float(row["median"]) * size / 125)
                axes.plot(list(best), list(best.values()), style, label=label)
            sizes = figures.values("case", contender="tack")
            axes.set_xscale("log")
            axes.set_xticks(list(map(int, sizes)), sizes)
            axes.minorticks_off()
            axes.set(xlabel="Packet size, bytes", ylabel="Gbit/s", ylim=(0, None))


def plot_shifting(path: Path, series: Figures) -> None:
    """Rates differ tenfold between phases, so each is drawn against its best fixed setting."""
    with plot(path, series) as panels:
        for placement, axes in panels:
            def rates(case: str, contender: str) -> list[float]:
                return [float(row["median"]) for row in series.select(
                    case=case, contender=contender, placement=placement)]

            best = {case: max(statistics.median(rates(case, name) or [0]) for name in FIXED)
                    or statistics.median(rates(case, "tack")) for case in series.values("case")}
            for name in ("tack", *FIXED):
                shares = [rate / top for case, top in best.items() for rate in rates(case, name)]
                axes.plot(shares, linewidth=2.5 if name == "tack" else 1,
                          label="inline=" + (name.partition("-")[2] or "auto"))
            for case in best:
                start = int(series.select(case=case)[0]["time_ns"]) / 1e6
                axes.axvline(start, color="grey", linewidth=0.5)
                axes.text(start + 1, 0.03, case.replace("+", "\n+"), fontsize=7)
            axes.set(xlabel="Time, ms", ylabel="Share of the best fixed setting", ylim=(0, None))


def machine(bench: Bench) -> str:
    model = re.search(r"model name\s*: (.*)\n", Path("/proc/cpuinfo").read_text())
    family = re.search(r"cpu family\s*: (.*)\n", Path("/proc/cpuinfo").read_text())
    dpdk = subprocess.run(["pkg-config", "--modversion", "libdpdk"], stdout=subprocess.PIPE,
                          text=True, check=True).stdout.strip()
    cpu = f"{model[1]} (family {family[1]})" if model and family else os.uname().machine
    return f"Measured on CPUs {' and '.join(bench.cpus)} of {os.cpu_count()}: {cpu}, DPDK {dpdk}.\n"


def against_peers(figures: Figures) -> str:
    rows = []
    for case in figures.values("case"):
        for name in ("tack", "tack-lend"):
            for unit in figures.values("unit", case=case, contender=name):
                rows.append([f"`{case}`" + (", `lend=1`" if name == "tack-lend" else ""),
                             f"{figures.cell(case, name)} {unit}",
                             f"**{figures.cell(case, name, 'speedup')}**",
                             figures.cell(case, name, "best_peer"),
                             figures.cell(case, f"{name} / best fixed"),
                             figures.cell(case, f"{name} / limit")])
    return table(["Case", "Tack", "Speed-up", "Best peer", "Of best fixed", "Of the limit"], rows)


def peers(bench: Bench) -> str:
    figures = bench.link(42, "--suite=table")
    cases = figures.values("case", contender="memif")
    names = figures.values("contender", unit="Mpps")
    moved = MOVED, "tack / best fixed"
    return (against_peers(figures) + "\nEvery contender, in Mpps, or ns for round trips:\n\n"
            + table(["", *(f"`{case}`" for case in cases)],
                    ([name, *(figures.cell(case, name) for case in cases)] for name in names))
            + f"\nA cache line's round trip took {figures.cell('cores', 'cache line round trip')}"
            " ns. In its first turn after the cores moved, `auto` reached "
            f"{figures.cell(*moved)} of the best fixed setting.\n")


def offloads(bench: Bench) -> str:
    runs = [bench.link(20, "--suite=offloads")]
    if os.geteuid() == 0 and shutil.which("iperf3"):
        runs.append(bench.link(25, "--suite=tcp", "--turn-ms=2"))
    else:
        print("offloads: TCP is left out, since it needs root and iperf3", file=sys.stderr)
    return table(["Case", "Tack", "Speed-up", "Best peer", "Turns"], (
        [f"`{case}`" + ("" if name == "tack" else ", the receiver has no offload"),
         f"{figures.cell(case, name)} {unit}", f"**{figures.cell(case, name, 'speedup')}**",
         figures.cell(case, name, "best_peer"), figures.cell(case, name, "turns")]
        for figures in runs for case in figures.values("case")
        for name in ("tack", "tack-plain-rx")
        for unit in figures.values("unit", case=case, contender=name)))


def library(bench: Bench) -> str:
    figures = bench.link(8, "--suite=library")
    return table(["Case", "Two ports, Mpps", "The library sends", "It receives", "Both", "Turns"], (
        [f"`{case}`", figures.cell(case, "tack"),
         *(figures.cell(case, f"tack-lib{end} / tack") for end in ("-tx", "-rx", "")),
         figures.cell(case, "tack", "turns")] for case in figures.values("case", contender="tack")))


def tap(bench: Bench) -> str:
    if os.geteuid() != 0 or not shutil.which("iperf3"):
        return "Not measured, since it needs root and iperf3.\n"
    figures = bench.link(25, "--suite=tap", "--turn-ms=2")
    return table(["Gbit/s", "Speed-up", "Best peer", "Turns", "Idle, % of a core"],
                 [[*(figures.cell("tcp", "tack-tap", column)
                     for column in ("median", "speedup", "best_peer", "turns")),
                   figures.cell("idle", "tack-tap")]])


def capture(bench: Bench) -> str:
    if bench.capture is None:
        raise Failure("the section 'capture' needs --capture FILE")
    figures = bench.link(6, f"--capture={bench.capture}")
    return f"Replaying `{bench.capture.name}`:\n\n{against_peers(figures)}"


def sizes(bench: Bench) -> str:
    figures = bench.link(26, "--suite=sizes")
    plot_sizes(bench.doc / "performance-sizes.svg", figures)
    return table(["Bytes", "Tack, Mpps", "Speed-up", "Of the limit"],
                 ([case, figures.cell(case, "tack"), figures.cell(case, "tack", "speedup"),
                   figures.cell(case, "tack / limit")]
                  for case in figures.values("case", contender="tack")
                  if case not in ("64", "1500", "9000")))  # the main table has those


def exchange(bench: Bench) -> str:
    figures = bench.link(40, "--suite=exchange")
    names = ("tack", "tack-exchange", "tack-exchanged", "tack-alloc")
    return table(["Case", "Default", "`exchange=1`", "and `inline=exchanged`",
                  "`exchange=1`, written in the arena", "`exchange=1`, Mpps", "Best peer"],
                 ([f"`{case}`", *(figures.cell(case, name, "speedup") for name in names),
                   figures.cell(case, names[1]), figures.cell(case, names[1], "best_peer")]
                  for case in figures.values("case", contender="tack")))


def odd(bench: Bench) -> str:
    figures = bench.link(15, "--suite=odd")
    names = ("tack", *FIXED, "tack / best fixed")
    return table(["Case", "`auto`, Mpps", "`never`", "`always`", "`stream`", "Of best fixed"],
                 ([f"`{case}`", *(figures.cell(case, name) for name in names)]
                  for case in figures.values("case", contender="tack")))


def shifting(bench: Bench) -> str:
    series = bench.scratch / "series.csv"
    figures = bench.link(20, "--suite=shifting", f"--time-series={series}")
    plot_shifting(bench.doc / "performance-shifting.svg",
                  bench.merge("series", Figures(series.read_text())))
    return (table(["`auto`, Mpps", "`never`", "`always`", "`stream`", "Of best fixed"],
                  [[figures.cell("shifting", name)
                    for name in ("tack", *FIXED, "tack / best fixed")]]) + "\n"
            + table(["Change to", "Recovery, median, ms", "Upper quartile"],
                    ([f"`{name.partition(' to ')[2]}`",
                      *(figures.cell("recovery", name, column, 1e-6)
                        for column in ("median", "q3"))]
                     for name in figures.values("contender", case="recovery"))))


def features(bench: Bench) -> str:
    rows = []
    for suite in ("rss", "scale", "rails"):
        figures = bench.link(5, f"--suite={suite}")
        names = dict.fromkeys((row["case"], row["contender"], row["unit"]) for row in figures.rows)
        rows += [[suite, f"`{case}`", name, unit, figures.cell(case, name)]
                 for case, name, unit in names if case != "cores" and unit != "Mpps"]
    return table(["Suite", "Case", "Figure", "Unit", "Value"], rows)


def rules(bench: Bench) -> str:
    rows = []
    for suite in ("rules", "million"):
        figures = bench.link(8, f"--suite={suite}")
        names = dict.fromkeys((row["case"], row["contender"], row["unit"]) for row in figures.rows)
        rows += [[f"`{case}`" if unit == "ratio" else case, name, unit, figures.cell(case, name)]
                 for case, name, unit in names if case != "cores" and unit != "Mpps"]
    return table(["Case", "Figure", "Unit", "Value"], rows)


def soak(bench: Bench) -> str:
    rows = bench.run("link", "--suite=soak", bench.length(600)).select(case="soak")
    return table(["Figure", "Value"], (
        [row["contender"], f"{float(row['median']) / 1e9:.0f} s" if row["unit"] == "ns"
         else f"{float(row['median']):.3g} {row['unit']}".removesuffix(" count")]
        for row in rows if row["unit"] != "Mpps"))


def start_testpmd(bench: Bench, cpu: str, vdev: str, mode: str, size: int) -> Testpmd:
    """Stock testpmd with one port, forwarding on one CPU."""
    return Testpmd(
        bench.build / "drivers/librte_net_tack.so", Path(tempfile.mkdtemp(dir=bench.scratch)),
        [f"--lcores=(0,1)@{cpu}", "--single-file-segments", f"--vdev={vdev}"],
        [f"--forward-mode={mode}", f"--txpkts={size}", "--total-num-mbufs=8191", "--txd=1024",
         "--rxd=1024", "--port-topology=loop", "--disable-link-check"], TESTPMD_PATIENCE_S)


def received_mpps(end: Testpmd) -> float:
    """Since the last call."""
    return int(re.findall(r"Rx-pps:\s*(\d+)", end.run("show port stats 0"))[0]) / 1e6


class TestpmdPair:
    """A sender and a receiver, or with `io` two forwarders that pass packets round."""

    MEMIF = "net_memif0,socket={},socket-abstract=no,rsize=10,role="
    # The server's and the client's device, and whether the server sends.
    LINKS = {
        "tack": ("net_tack0,link={}", "net_tack0,link={}", False),
        "memif": (MEMIF + "server", MEMIF + "client", False),
        "memif-zc-tx": (MEMIF + "server", MEMIF + "client,zero-copy=yes", False),
        "memif-zc-rx": (MEMIF + "server", MEMIF + "client,zero-copy=yes", True),
    }

    def __init__(self, bench: Bench, stack: contextlib.ExitStack, name: str,
                 scenario: tuple[str, int]) -> None:
        mode, size = scenario
        *vdevs, server_sends = self.LINKS[name]
        socket = Path(tempfile.mkdtemp(dir=bench.scratch), "link")
        ends = {}
        for vdev, sends in zip(vdevs, (server_sends, not server_sends)):
            ends[sends] = start_testpmd(bench, bench.cpus[sends], str(vdev).format(socket),
                                        mode if sends or mode == "io" else "rxonly", size)
            stack.callback(ends[sends].kill)
            ends[sends].until_prompt()
        self.sender, self.receiver = ends[True], ends[False]
        self.sender.wait_for_link(0)
        self.receiver.wait_for_link(0)
        self.name, self.start = name, "start"
        if mode == "io":
            # A memif client offers buffers only once it has polled; until then replies are dropped.
            self.sender.run("start")
            time.sleep(0.1)
            self.sender.run("stop")
            self.start = "start tx_first 16"

    def turn(self) -> float:
        self.receiver.run("start")
        self.sender.run(self.start)
        # The packets that go round stay in the link between turns.
        self.start = "start"
        time.sleep(0.02)
        received_mpps(self.receiver)
        deadline, mpps = time.monotonic() + TESTPMD_PATIENCE_S, 0.0
        while mpps == 0 and time.monotonic() < deadline:
            time.sleep(0.1)
            mpps = received_mpps(self.receiver)
        self.sender.run("stop")
        self.receiver.run("stop")
        if mpps == 0:
            raise Failure(f"testpmd received nothing over {self.name}")
        return mpps


def testpmd_rounds(bench: Bench, scenario: tuple[str, int]) -> dict[str, list[Rates]]:
    """Each contender's rate, for the rounds in which the cores stayed put, by placement."""
    rounds = bench.testpmd_rounds.setdefault(scenario, {placement: [] for placement in PLACEMENTS})
    with contextlib.ExitStack() as stack:
        pairs = {name: TestpmdPair(bench, stack, name, scenario) for name in TestpmdPair.LINKS}
        for pair in pairs.values():
            pair.turn()
        deadline = time.monotonic() + 8 * bench.scale
        while time.monotonic() < deadline:
            seen, rates = {bench.placement()}, {}
            for name in random.sample(list(pairs), len(pairs)):
                rates[name] = pairs[name].turn()
                seen.add(bench.placement())
            if len(seen) == 1 and seen <= set(PLACEMENTS):
                rounds[seen.pop()].append(rates)
    bench.lacking |= {placement for placement in rounds if len(rounds[placement]) < ENOUGH_TURNS}
    return rounds


def testpmd_cells(rounds: list[Rates]) -> list[str]:
    if not rounds:
        return [UNSEEN] * 3 + ["0"]
    medians = {name: statistics.median(rates[name] for rates in rounds) for name in rounds[0]}
    best = max(set(medians) - {"tack"}, key=medians.__getitem__)
    speedup = statistics.median(rates["tack"] / rates[best] for rates in rounds)
    return [*map(number, (medians["tack"], medians[best], speedup)), str(len(rounds))]


def testpmd(bench: Bench) -> str:
    rows = []
    for scenario in (("txonly", 64), ("txonly", 1500), ("io", 64), ("io", 1500)):
        print(f"testpmd: {scenario[0]}, {scenario[1]} bytes", file=sys.stderr)
        cells = map(testpmd_cells, testpmd_rounds(bench, scenario).values())
        rows.append([f"`{scenario[0]}`", str(scenario[1]), *map(" / ".join, zip(*cells))])
    return table(["Mode", "Bytes", "Tack, Mpps", "memif's best", "Speed-up", "Rounds"], rows)


SECTIONS: dict[str, Callable[[Bench], str]] = {section.__name__: section for section in (
    machine, peers, offloads, capture, sizes, exchange, odd, shifting, features, rules, testpmd,
    library, tap, soak)}


def rewrite(page: Path, name: str, make_text: Callable[[], str]) -> None:
    begin, end = f"<!-- begin {name} -->\n", f"<!-- end {name} -->"

    def around() -> tuple[str, str]:
        before, _, rest = page.read_text(encoding="utf-8").partition(begin)
        if end not in rest:
            raise Failure(f"{page} has no markers for the section '{name}'")
        return before + begin, rest[rest.index(end):]

    around()
    text = make_text()
    # Read again, in case the page was edited meanwhile.
    page.write_text(f"\n{text}\n".join(around()), encoding="utf-8")


def measure(bench: Bench, sections: list[str], deadline: float) -> None:
    lacking: dict[str, set[str]] = {}
    seconds: dict[str, float] = {}

    def run(name: str) -> None:
        start, bench.lacking = time.monotonic(), set()
        rewrite(bench.doc / "performance.md", name, lambda: SECTIONS[name](bench))
        lacking[name], seconds[name] = bench.lacking, time.monotonic() - start

    for name in sections:
        run(name)
    if any(lacking.values()) and time.monotonic() < deadline:
        print("Waiting for the cores to move", file=sys.stderr)
    while wanted := [name for name in sections
                     if lacking[name] and time.monotonic() + seconds[name] < deadline]:
        placement = bench.placement()
        if ready := [name for name in wanted if placement in lacking[name]]:
            run(ready[0])
        else:
            time.sleep(0.2)
    for name in sections:
        for placement in lacking[name]:
            print(f"{name}: the cores were seldom or never {placement}", file=sys.stderr)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION",
                        help=f"any of {', '.join(SECTIONS)}; by default all but soak")
    parser.add_argument("--build", type=Path, default=TOP / "build", help="the build folder")
    parser.add_argument("--doc", type=Path, default=TOP / "doc", help="the folder to rewrite")
    parser.add_argument("--capture", type=Path, help="a capture to replay; without one that "
                        "section stays as it is")
    parser.add_argument("--cpus", metavar="A,B", help="by default the last two")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every run's length")
    parser.add_argument("--limit", type=float, default=330, metavar="SECONDS",
                        help="repeat no section that would end later than this; 0 where the "
                        "cores never move")
    options = parser.parse_args()
    for name in set(options.sections) - set(SECTIONS):
        parser.error(f"no section '{name}'; there are {', '.join(SECTIONS)}")
    if not 0 < options.scale <= 100:
        parser.error("--scale must be above 0 and at most 100")
    if options.cpus and not re.fullmatch(r"\d+,\d+", options.cpus):
        parser.error("--cpus takes two CPUs, such as 2,3")
    options.sections = options.sections or [
        name for name in SECTIONS if name != "soak" and (name != "capture" or options.capture)]
    return options


def main() -> None:
    options = parse_options()
    # Leave by an exception, so that processes and files are removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        if {"sizes", "shifting"} & set(options.sections):
            importlib.import_module("matplotlib")
        with tempfile.TemporaryDirectory(prefix="tack-") as scratch:
            measure(Bench(options, Path(scratch)), options.sections,
                    time.monotonic() + options.limit)
    except ImportError:
        sys.exit("performance.py: the plots need matplotlib (Debian's python3-matplotlib)")
    except (Failure, TestpmdError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"performance.py: {error}")


if __name__ == "__main__":
    main()
