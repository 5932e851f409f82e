#!/usr/bin/python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Measure the ConnectX rail. Each table is Markdown; the status is 1 if a row misses its aim."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

BUILD = Path(os.environ.get("TACK_BUILD", Path(__file__).resolve().parents[1] / "build"))
CXSIM = str(BUILD / "devtools/cxsim")
LEAST_RATIO = 0.95
TURNS = 5

# Tack's inline mode, and devargs that make DPDK's driver do the same with 64-byte packets.
TX_PATHS = {"pointer": ("never", ""), "inline": ("always", ",txqs_min_inline=0")}
# The most instructions that Tack may take, as a share of that driver's.
TX_SHARE, RX_SHARE = 0.9, 0.7
CARD_SIZES = (64, 128, 256, 512)

# For the model. Times are in its microseconds.
QUEUES = (1, 2, 4, 8, 16, 32)
ORDERS = ("wqe", "bytes", "queue")
DESCRIPTORS = 256
LEARNING, MEASURING = 200_000, 50_000
FIXED_SETTLING, FIXED_MEASURING = 3000, 6000
PHASE = 50_000
SILENCE = 1000
BOUNDS = (0, 76, 140, 268, 524, 924)
FAST_LINKS = "--wire-gbps 200 --pcie-gbps 252"


@dataclass(frozen=True)
class Case:
    title: str
    traffic: str
    """In the words of a run of connectx-load."""
    options: str
    """For cxsim."""


@dataclass
class Rate:
    mpps: float
    inlined: float
    setting: str
    note: str = ""
    gbps: float = 0


CASES = {
    "pcie": Case("PCIe", "sizes=64", "--wire-gbps 200"),
    "cpu": Case("CPU", "sizes=256 cpu=30,5", ""),
    "share": Case("both, one size", "sizes=128 cpu=6,5", FAST_LINKS),
    "sizes": Case("both, two sizes", "sizes=64,512 cpu=6,5", FAST_LINKS),
    "wire": Case("wire", "sizes=64", "--wire-gbps 10"),
}
MIXED = Case("half the queues 64 bytes, half 512", "sizes=64/512 cpu=6,5", FAST_LINKS)
# A copy is cheap while the packets are in the cache, and dear when they are not.
PHASES = ("cpu=0,0", "cpu=10,40")


def load(wrapper: Sequence[str], devices: Sequence[str], *arguments: object) -> list[list[str]]:
    """Runs connectx-load, and returns the fields of its results."""
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    done = subprocess.run(
        [*wrapper, str(BUILD / "devtools/connectx-load"), f"--lcores=0@({cpus})", "--no-huge",
         "-m", "256", "--no-shconf", "--no-telemetry", *devices, "--", *map(str, arguments)],
        capture_output=True, text=True, check=False, timeout=300)
    if done.returncode != 0 or "violation" in done.stderr:
        sys.exit(f"{done.stdout}{done.stderr}connectx-load failed")
    if os.environ.get("TACK_VERBOSE"):  # the controller's decisions
        print(done.stderr, file=sys.stderr)
    return [line.split("\t")[1:] for line in done.stdout.splitlines() if line.startswith("result")]


def tack(*nics: str, devargs: str = "") -> list[str]:
    return ["--no-pci", *(f"--vdev=net_tack{n},nic={nic}{devargs}" for n, nic in enumerate(nics))]


def row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells), "|",
          flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


def count_instructions(devices: Sequence[str], fast_free: bool) -> dict[str, float]:
    """Instructions a packet in counted_tx and counted_rx, with all that they call."""
    with tempfile.NamedTemporaryFile("r") as profile:
        callgrind = [CXSIM, "--", "valgrind", "--tool=callgrind", "--fair-sched=yes",
                     "--compress-strings=no", f"--callgrind-out-file={profile.name}"]
        packets = int(load(callgrind, devices, "bursts", int(fast_free), 512)[0][0])
        text = Path(profile.name).read_text(errors="replace")
    return {way: sum(map(int, re.findall(rf"cfn=counted_{way}\ncalls=.*\n\S+ (\d+)", text)))
            / packets for way in ("tx", "rx")}


def count_both(ours: str, theirs: str, fast_free: bool = False) -> list[dict[str, float]]:
    return [count_instructions(devices, fast_free) for devices in (
        tack("mlx5_0", "mlx5_1", devargs=ours),
        [f"-ac{n}:00.0,dv_flow_en=0{theirs}" for n in (0, 1)])]


def compare_counts(title: str, way: str, counts: Sequence[dict[str, float]]) -> bool:
    ours, theirs = (count[way] for count in counts)
    most = TX_SHARE if way == "tx" else RX_SHARE
    row(title, ours, theirs, f"{ours / theirs:.2f}", f"{most:.2f}")
    return 0 < ours <= most * theirs


def instructions(paths: Sequence[str]) -> Iterator[bool]:
    heading("Burst, under cxsim", "Tack", "DPDK's mlx5", "Share", "Target")
    counts = None
    for path in (path for path in paths if path in TX_PATHS):
        mode, devargs = TX_PATHS[path]
        for fast_free in (False, True):
            counts = count_both(f",inline={mode}", devargs, fast_free)
            yield compare_counts(f"{path} Tx{', fast free' * fast_free}", "tx", counts)
    if counts is not None:
        yield compare_counts("compressed Rx", "rx", counts)
    if "striding" in paths:
        yield compare_counts("striding Rx", "rx",
                             count_both(",inline=never,mprq=1", ",mprq_en=1,rxqs_min_mprq=1"))


def play(case: Case, queues: int, order: str, devices: Sequence[str],
         runs: Sequence[str]) -> list[Rate]:
    """Plays runs of the case on the virtual clock."""
    wrapper = [CXSIM, "--sink", "--virtual-clock", f"--order={order}", *case.options.split(), "--"]
    results = load(wrapper, devices, "model", DESCRIPTORS, queues, f"{case.traffic} {runs[0]}",
                   *runs[1:])
    return [Rate(int(sent) / float(time), int(inlined) / int(sent), setting, note,
                 8 * int(size) / float(time) / 1000)
            for sent, size, time, inlined, setting, note, *_
            in ([*each, "", ""] for each in results)]


def mlx5(devargs: str = "") -> list[str]:
    return [f"-ac0:00.0,dv_flow_en=0{devargs}"]


def fixed_settings(case: Case) -> list[str]:
    """Every value of inline= that treats the case's packets in its own way."""
    sizes = [int(size) for size in re.split("[,/]", case.traffic.split()[0].split("=")[1])]
    settings = ["never"]
    for low, high in zip(BOUNDS, BOUNDS[1:]):
        if any(low < size <= high for size in sizes):
            below = f"to{low}+" if low else ""
            settings += [f"{below}{share}_to{high}" for share in ("quarter", "half", "3quarters")]
            settings.append(f"to{high}")
    return settings


def fixed_runs(*changes: str) -> list[str]:
    return [run for change in changes
            for run in (f"{change} for={FIXED_SETTLING}".strip(), f"for={FIXED_MEASURING}")]


@cache
def auto_and_fixed(case: Case, queues: int, order: str) -> tuple[Rate, dict[str, Rate]]:
    """auto starts from nothing, and its figure includes its trials."""
    settings = fixed_settings(case)
    auto, *fixed = play(case, queues, order, tack("mlx5_0"),
                        [f"for={LEARNING}", f"for={MEASURING}",
                         *fixed_runs(*(f"inline={setting}" for setting in settings))])[1::2]
    return auto, dict(zip(settings, fixed))


def over_best_fixed(case: Case, queues: int, order: str) -> float:
    auto, fixed = auto_and_fixed(case, queues, order)
    return auto.mpps / max(rate.mpps for rate in fixed.values())


def over_any_fixed(case: Case, queues: int, order: str) -> float:
    """A setting can gain packets by starving the long ones, so it must win in bytes too."""
    auto, fixed = auto_and_fixed(case, queues, order)
    return min(max(auto.mpps / rate.mpps, auto.gbps / rate.gbps) for rate in fixed.values())


def over_mlx5(case: Case, queues: int, order: str) -> float:
    theirs = play(case, queues, order, mlx5(), [f"for={MEASURING // 5}", f"for={MEASURING}"])[1]
    return auto_and_fixed(case, queues, order)[0].mpps / theirs.mpps


def with_silences(flood: int, queues: int, order: str) -> float:
    case = CASES["pcie"]
    return over_best_fixed(Case("", f"{case.traffic} on={flood} off={SILENCE}", case.options),
                           queues, order)


def shifting(queues: int, order: str) -> float:
    """Over six phases, after two to warm up."""
    case = CASES["pcie"]
    settings = fixed_settings(case)
    auto = play(case, queues, order, tack("mlx5_0"),
                [f"{phase} for={PHASE}" for phase in PHASES * 4])[len(PHASES):]
    fixed = play(case, queues, order, tack("mlx5_0"),
                 fixed_runs(*(f"inline={s} {phase}" for s in settings for phase in PHASES)))[1::2]
    best = max(sum(rate.mpps for rate in fixed[first:first + len(PHASES)]) / len(PHASES)
               for first in range(0, len(fixed), len(PHASES)))
    return sum(rate.mpps for rate in auto) / len(auto) / best


@dataclass
class Work:
    name: str
    title: str
    target: float
    measure: Callable[[int, str], float]
    queues: Sequence[int] = QUEUES


WORKS = [
    *(Work(name, case.title, LEAST_RATIO, partial(over_best_fixed, case))
      for name, case in CASES.items()),
    *(Work("floods", f"floods of {title}", 0.9, partial(with_silences, flood))
      for flood, title in ((50, "50 µs"), (150, "150 µs"), (1000, "1 ms"), (10_000, "10 ms"))),
    Work("mixed", MIXED.title, 1, partial(over_best_fixed, MIXED), QUEUES[1:]),
    Work("mixed", "the same, in packets or bytes", 1, partial(over_any_fixed, MIXED), QUEUES[1:]),
    # More lcores than one make the card the limit in both phases.
    Work("shifting", "shifting between PCIe and CPU", 1.15, shifting, QUEUES[:1]),
    *(Work("mlx5", f"{case.title}, over DPDK's mlx5", 0.97, partial(over_mlx5, case))
      for case in CASES.values()),
]


def model(names: Sequence[str], queue_counts: Sequence[int],
          orders: Sequence[str]) -> Iterator[bool]:
    """Each cell is the lowest ratio of those under the orders of service."""
    heading("Work, on a model", "Target",
            *(f"{count} queue{'s' * (count > 1)}" for count in queue_counts))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for work in (work for work in WORKS if work.name in names):
            # A lone queue has nobody to take turns with.
            runs = {count: [pool.submit(work.measure, count, order)
                            for order in (orders if count > 1 else orders[:1])]
                    for count in queue_counts if count in work.queues}
            cells = {count: round(min(run.result() for run in runs[count]), 2) for count in runs}
            row(work.title, f"{work.target:.2f}",
                *(f"{cells[count]:.2f}" if count in cells else "" for count in queue_counts))
            yield all(ratio >= work.target for ratio in cells.values())


def rates() -> Iterator[bool]:
    heading("Limit (a model's Mpps)", "`never`", "`always`", "`auto`", "Its setting", "Inlined")
    for case in CASES.values():
        auto, fixed = auto_and_fixed(case, 1, ORDERS[0])
        never, *_, always = fixed.values()
        row(case.title, never.mpps, always.mpps, auto.mpps, f"`{auto.setting}`",
            f"{auto.inlined:.0%}")
        yield auto.mpps >= LEAST_RATIO * max(never.mpps, always.mpps)


def advice(names: Sequence[str]) -> Iterator[bool]:
    """Runs DPDK's driver as Tack's note says. It must reach the rate that the note promises."""
    heading("Limit, on a model", "Queues", "Tack's note", "That driver's share of Tack's rate")
    for case, queues in ((CASES[name], queues) for name in names for queues in (1, 4)):
        auto, _ = auto_and_fixed(case, queues, ORDERS[0])
        theirs = play(case, queues, ORDERS[0], mlx5("," + auto.note.split()[2]), fixed_runs(""))[1]
        promise = re.search(r"([\d.]+) of the rate", auto.note)
        row(case.title, queues, auto.note, f"{theirs.mpps / auto.mpps:.2f}")
        yield theirs.mpps / auto.mpps >= LEAST_RATIO * (float(promise[1]) if promise else 1)


def compare_on_card(nic: str, size: int) -> bool:
    """The settings take turns, once auto has had time to learn, and each gets its median."""
    turn = [f"auto/20/300/{size}", f"never/20/100/{size}", f"always/20/100/{size}"]
    results = [Rate(float(pps) / 1e6, float(inlined), setting) for pps, inlined, setting
               in load([], tack(nic), "rates", 1024, f"auto/20/1000/{size}", *turn * TURNS)]
    auto, never, always = (sorted(results[1 + n::len(turn)], key=lambda rate: rate.mpps)[TURNS // 2]
                           for n in range(len(turn)))
    ratio = auto.mpps / max(never.mpps, always.mpps)
    row(f"{size} bytes", never.mpps, always.mpps, auto.mpps, f"{ratio:.3f}", auto.setting,
        f"{auto.inlined:.0%}")
    return ratio >= LEAST_RATIO


def card(nic: str) -> Iterator[bool]:
    heading(f"Mpps on {nic}", "never", "always", "auto", "auto / best", "its setting", "inlined")
    for size in CARD_SIZES:
        yield compare_on_card(nic, size)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("instructions", help="count them beside DPDK's driver, under cxsim") \
        .add_argument("--only", choices=[*TX_PATHS, "striding"])
    works = list(dict.fromkeys(work.name for work in WORKS))
    table = commands.add_parser("model", help="compare auto with others in cxsim's cost model")
    table.add_argument("--only", choices=works, nargs="+", default=works)
    table.add_argument("--queues", choices=QUEUES, type=int, nargs="+", default=QUEUES)
    table.add_argument("--orders", choices=ORDERS, nargs="+", default=ORDERS)
    commands.add_parser("rates", help="give one queue's rates in that model")
    commands.add_parser("advice", help="try Tack's advice on DPDK's driver, in that model") \
        .add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    commands.add_parser("card", help="compare them on a device, by sending flat out") \
        .add_argument("nic")
    args = parser.parse_args()
    if args.command == "instructions":
        results = instructions([args.only] if args.only else [*TX_PATHS, "striding"])
    elif args.command == "model":
        results = model(args.only, args.queues, args.orders)
    elif args.command == "rates":
        results = rates()
    elif args.command == "advice":
        results = advice(args.only)
    else:
        results = card(args.nic)
    return 0 if all(list(results)) else 1


if __name__ == "__main__":
    sys.exit(main())
