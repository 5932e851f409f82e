#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Show the rates, settings, crossings and drops of every queue of the running Tack ports."""

import argparse
import curses
import json
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VERSION = "@VERSION@"
PATIENCE = 2  # seconds for a reply
LONGEST_DELAY = 3600
ROW = "{:<6} {:>4} {:>4} {:>8} {:>8} {:>7} {:>9} {:>7}  {}"
# The counters of each way to cross sockets. A Tx queue has no hand-off.
CROSSINGS = {"rail": ("remote_packets", "remote_handoff_packets"),
             "pool": ("remote_pool_packets",), "lcore": ("remote_lcore_packets",)}

Reply = dict[str, Any]


@dataclass
class Port:
    """One reading of a port."""
    state: Reply  # all pages of /tack/port
    read_at: dict[str, float]  # for each key of the state
    totals: dict[str, int]  # of drops by reason, and of crossings


# By file prefix, process and port id, so that a restarted process has no past.
Ports = dict[tuple[str, int, int], Port]


class Telemetry:
    """Asks one DPDK process. Raises OSError if that has gone, or is stuck."""

    def __init__(self, connection: socket.socket, path: Path) -> None:
        self.connection = connection
        connection.settimeout(PATIENCE)
        connection.connect(str(path))
        greeting = self.receive(1024)
        self.pid: int = greeting["pid"]
        self.reply_size: int = greeting["max_output_len"]

    def receive(self, size: int) -> Any:
        reply = self.connection.recv(size)
        if not reply:
            raise ConnectionAbortedError("it hung up; DPDK serves ten clients at most")
        # The driver sends bytes outside ASCII as in a URL. A long text may end within a character.
        reply = re.sub(rb"%(25|[89A-F][0-9A-F])", lambda code: bytes([int(code[1], 16)]), reply)
        return json.loads(reply.decode(errors="replace"), strict=False)

    def ask(self, command: str, *parameters: int) -> Any:
        self.connection.send(",".join([command, *map(str, parameters)]).encode())
        return self.receive(self.reply_size).get(command)

    def read_port(self, port_id: int) -> Port | None:
        """None if the port has just been closed."""
        port, first = Port({}, {}, {}), 0
        while first is not None:
            page = self.ask("/tack/port", port_id, first)
            if page is None:
                return None
            first = page.get("next_queue")
            port.state |= page
            port.read_at |= dict.fromkeys(page, time.monotonic())
        for name, count in (self.ask("/ethdev/xstats", port_id) or {}).items():
            # rx_q0_... is one queue's part; rx_queue_... is a reason.
            wanted = name.endswith("_drops") or "_remote_" in name or "_exchanged_" in name
            if wanted and count != 0 and not name[4].isdigit():
                port.totals[name] = count
        return port


def runtime_folder() -> Path:
    """Where EAL puts a folder for each --file-prefix."""
    usual = "/var/run" if os.getuid() == 0 else os.environ.get("XDG_RUNTIME_DIR", "/tmp")
    return Path(os.environ.get("RUNTIME_DIRECTORY", usual), "dpdk")


def read_all(prefix: str | None) -> tuple[Ports, list[str]]:
    """Also returns what went wrong. Processes that share a prefix have numbered sockets."""
    ports: Ports = {}
    troubles = []
    for path in sorted(runtime_folder().glob("*/dpdk_telemetry.v2*")):
        if prefix not in (None, path.parent.name):
            continue
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
                process = Telemetry(connection, path)
                for port_id in process.ask("/tack/list") or []:
                    if port := process.read_port(port_id):
                        ports[path.parent.name, process.pid, port_id] = port
        except (ConnectionRefusedError, FileNotFoundError):
            pass  # a killed process leaves its socket behind
        except (OSError, ValueError) as error:
            troubles.append(f"{path.parent.name}: no answer: {error}")
    if not ports:
        whose = "" if prefix is None else f" with --file-prefix={prefix}"
        troubles.append(f"no process{whose} shows a Tack port in {runtime_folder()}")
    return ports, troubles


def scaled(value: float) -> str:
    """Three figures, as in 12.3M."""
    for suffix in "", "k", "M", "G":
        if value < 999.5:
            return f"{value:.3g}{suffix}"
        value /= 1000
    return f"{value:.3g}T"


def crossings(now: Reply, then: Reply) -> str:
    """What crossed sockets between two readings of a queue; empty if nothing did."""
    packets, shares = now["packets"] - then["packets"], []
    for cause, names in CROSSINGS.items():
        count = sum(now.get(name, 0) - then.get(name, 0) for name in names)
        if count > 0 and packets > 0:
            shares.append(f"{cause} {min(max(count / packets, 0.01), 1):.0%}")
    return f"crosses: {', '.join(shares)}" if shares else ""


def queue_row(key: str, port: Port, before: Port | None) -> str:
    now = port.state[key]
    then = before.state.get(key) if before else None
    counts = ("packets", "bytes", "drops")
    rates, share, crossed = ["-"] * len(counts), "-", ""
    # Counts that have fallen were reset, and give no rate.
    if before and then and all(now[name] >= then[name] for name in counts):
        seconds = port.read_at[key] - before.read_at[key]
        packets, size, drops = ((now[name] - then[name]) / seconds for name in counts)
        rates = [scaled(packets), scaled(8 * size), scaled(drops)]
        crossed = crossings(now, then)
        if key.startswith("txq"):
            part, rest = (now[name] - then[name] for name in ("inline_packets", "pointer_packets"))
        else:
            part, rest = (now[name] - then[name] for name in ("mini_cqes", "full_cqes"))
        if min(part, rest) >= 0 and part + rest > 0:
            share = f"{part / (part + rest):.0%}"
    setting = f"auto: {now['setting']}" if now.get("mode") == "auto" else now.get("mode", "")
    if now.get("drop_when_full"):
        setting = "drops when full"
    place = (now[name] if now[name] >= 0 else "-" for name in ("node", "rail"))
    remarks = [text for text in (setting if now["started"] else "stopped", crossed) if text]
    return ROW.format(key, *place, *rates, now["drops"], share, "; ".join(remarks)).rstrip()


def port_lines(port: Port, before: Port | None) -> Iterator[str]:
    state = port.state
    for index in range(state["rails"]):
        rail = state[f"rail{index}"]
        name = f"{rail['kind']}={rail['name']}" if rail["name"] else "loopback"
        status = ["up" if rail["up"] else "down", rail["detail"]]
        yield f"rail{index}  {name}, {': '.join(filter(None, status))}"
        lost = [f"{key}: {rail[key]}" for key in ("rx_out_of_buffer", "rx_discards_phy")
                if rail.get(key)]
        if lost:
            yield f"       {', '.join(lost)}"
        if rail.get("note"):
            yield f"       {rail['note']}"
        if rail.get("exchange"):
            yield f"       buffer exchange {rail['exchange']}"
    for way, share, last in ("rx", "compr.", ""), ("tx", "inline", "setting"):
        yield ROW.format("", "node", "rail", "pkt/s", "bit/s", "drop/s", "drops", share,
                         last).rstrip()
        # The queues may have been configured anew between two pages.
        for key in (f"{way}q{index}" for index in range(state[f"{way}_queues"])):
            if key in state:
                yield queue_row(key, port, before)
    for name, count in port.totals.items():
        yield f"{name}: {count}"


def screen_lines(ports: Ports, before: Ports, troubles: list[str]) -> list[str]:
    lines = []
    for (prefix, pid, port_id), port in ports.items():
        status = ("link up" if port.state["link_up"] else
                  "link down" if port.state["started"] else "stopped")
        if port.state["steer"] != "direct":
            status += f", steer={port.state['steer']}"
        if not port.state["soft_offloads"]:
            status += ", soft_offloads=0"
        for key in "side", "label":
            if port.state.get(key):
                status += f", {key}={port.state[key]}"
        lines += [f"{prefix} (process {pid}), port {port_id}, {port.state['name']}: {status}",
                  *port_lines(port, before.get((prefix, pid, port_id))), ""]
    # Names come from other processes, and must not steer the terminal.
    return ["".join(c if c.isprintable() else "?" for c in line) for line in lines + troubles]


def screens(prefix: str | None, first: Ports) -> Iterator[list[str]]:
    before = first
    while True:
        ports, troubles = read_all(prefix)
        yield screen_lines(ports, before, troubles)
        before = ports


def draw(window: "curses.window", lines: list[str], top: int) -> int:
    """Returns the first line shown, which is top as far as there are lines."""
    height, width = window.getmaxyx()
    top = max(0, min(top, len(lines) - height + 1))
    window.erase()
    shown = ["tack-top: q quits, arrow and page keys scroll", *lines[top:]][:height]
    for row, line in enumerate(shown):
        text = line.encode(window.encoding, "replace").decode(window.encoding)
        window.insnstr(row, 0, text, width, curses.A_BOLD if row == 0 else curses.A_NORMAL)
    window.refresh()
    return top


def watch(window: "curses.window", read: Callable[[], list[str]], delay: float) -> None:
    top, due, lines = 0, 0.0, []
    while True:
        if time.monotonic() >= due:
            lines, due = read(), time.monotonic() + delay
        top = draw(window, lines, top)
        window.timeout(max(1, int(1000 * (due - time.monotonic()))))
        key, page = window.getch(), window.getmaxyx()[0] - 1
        if key in (ord("q"), ord("Q")):
            return
        top += {curses.KEY_DOWN: 1, curses.KEY_UP: -1,
                curses.KEY_NPAGE: page, curses.KEY_PPAGE: -page}.get(key, 0)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tack-top", description=__doc__)
    parser.add_argument("-f", "--file-prefix", metavar="PREFIX",
                        help="only the processes with this EAL file prefix")
    parser.add_argument("-d", "--delay", type=float, default=1, metavar="SECONDS",
                        help="time between readings (default: 1)")
    parser.add_argument("-n", "--count", type=int, metavar="N",
                        help="print N readings as plain text, and exit")
    parser.add_argument("--version", action="version", version=f"tack-top {VERSION}")
    args = parser.parse_args()
    if not 0.01 <= args.delay <= LONGEST_DELAY:
        parser.error(f"the delay must be from 0.01 to {LONGEST_DELAY} seconds")
    if args.count is not None and args.count < 1:
        parser.error("the count must be 1 or more")
    return args


def main() -> None:
    args = parse_arguments()
    if args.count is None and sys.stdin.isatty() and sys.stdout.isatty():
        try:
            curses.wrapper(watch, screens(args.file_prefix, {}).__next__, args.delay)
        except curses.error as error:
            sys.exit(f"tack-top: cannot use this terminal ({error}); -n prints plain text")
        return
    first, troubles = read_all(args.file_prefix)
    if not first:
        sys.exit("\n".join(f"tack-top: {line}" for line in screen_lines({}, {}, troubles)))
    time.sleep(args.delay)
    for number, lines in enumerate(screens(args.file_prefix, first), 1):
        print(*lines, sep="\n", flush=True)
        if number == args.count:
            return
        time.sleep(args.delay)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)  # at a normal exit, Python would try to flush again
