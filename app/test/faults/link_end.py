# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Runs link-end processes, and keeps the accounts of a link between them."""

import collections
import itertools
import json
import os
import select
import shutil
import signal
import struct
import subprocess
from pathlib import Path

from support.harness import BUILD, DRIVER, TIMEOUT, driver_environment, unique, wait_for

# As in end.h.
BURST = 32
POOL_SIZE = 4095
Ledger = collections.namedtuple(
    "Ledger", "accepted oversize refusals received corrupt disordered sending receiving")
LEDGER = struct.Struct(f"={len(Ledger._fields)}Q")

NO_HUGE = ("--no-huge", "-m", "64")
LENDING = "inline=never,lend=1"
LONG = "send 512 1514"  # packets that can be lent
HELD = 300
lives = itertools.count(1)


class End:
    """One process. commands.c lists what it can be told; `shape` holds main.c's options."""

    def __init__(self, folder, prefix, *devargs, memory=NO_HUGE, eal=(), **shape):
        life = next(lives)
        self.log, self.ledger_file = folder / f"{life}.log", folder / f"{life}.ledger"
        self.ledger_file.write_bytes(bytes(LEDGER.size))
        self.prefix, self.last = prefix, collections.Counter()
        self.again = lambda: End(folder, prefix, *devargs, memory=memory, eal=eal, **shape)
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [BUILD / "app/test/faults/link-end", f"--lcores=(0-2)@({cpus})", "--no-pci",
                 "--no-telemetry", f"--file-prefix={prefix}", *memory, "-d", DRIVER,
                 *(f"--vdev=net_tack{n},{text}" for n, text in enumerate(devargs)), *eal, "--",
                 f"--life={life}", *(f"--{name}={int(value)}" for name, value in shape.items()),
                 self.ledger_file],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0,
                env=driver_environment())
        self.unread = 1  # it reports once it has started

    @property
    def alive(self):
        return self.process.returncode is None

    def output(self):
        return self.log.read_text(errors="replace")

    def do(self, *commands):
        """Returns the last command's report. A closed port's counters keep their last values."""
        for command in commands:
            self.process.stdin.write(f"{command}\n".encode())
            self.unread += 1
        pending = b""
        while self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "the end hangs"
            chunk = self.process.stdout.read(65536)
            assert chunk, f"the end died with {self.process.wait()}:\n{self.output()}"
            *lines, pending = (pending + chunk).split(b"\n")
            for line in filter(lambda line: line.startswith(b"{"), lines):
                self.last = collections.Counter({**self.last, **json.loads(line)})
                self.unread -= 1
        return self.last

    def __getitem__(self, name):
        return (self.do("report") if self.alive else self.last)[name]

    @property
    def ledger(self):
        return Ledger(*LEDGER.unpack(self.ledger_file.read_bytes()))

    def wait_until(self, name, value):
        wait_for(lambda: self[name] == value, lambda: f"{name} to be {value}: {self.last}")

    def wait_for_more(self, field, count):
        """Waits until a field of the ledger has grown by so much."""
        goal = getattr(self.ledger, field) + count

        def reached():
            assert self.process.poll() is None, self.output()
            return getattr(self.ledger, field) >= goal

        wait_for(reached, lambda: f"{count} more {field}: {self.ledger}")

    def wait_until_blocked(self):
        """Waits until its Tx bursts take nothing, time after time."""
        def blocked():
            before = self.ledger.accepted
            self.wait_for_more("refusals", 100)
            return self.ledger.accepted == before

        wait_for(blocked, "a full ring")

    def mappings(self):
        return Path(f"/proc/{self.process.pid}/maps").read_text().splitlines()

    def resources(self):
        """Its descriptors, threads and mappings of shared memory."""
        proc = Path(f"/proc/{self.process.pid}")
        return collections.Counter(
            descriptors=len(os.listdir(proc / "fd")), threads=len(os.listdir(proc / "task")),
            mappings=sum(line.split()[1].endswith("s") for line in self.mappings()))

    def wait_for_resources(self, most):
        wait_for(lambda: not self.resources() - most, lambda: f"{self.resources()} within {most}")

    def freeze(self):
        self.do("report")
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def quit(self):
        self.do("stop")
        self.process.stdin.close()
        assert self.process.wait(TIMEOUT) == 0, self.output()

    def clear_up(self):
        self.kill()
        self.process.stdin.close()
        self.process.stdout.close()
        for base in ("/var/run", os.environ.get("XDG_RUNTIME_DIR", "/tmp")):
            shutil.rmtree(Path(base, "dpdk", self.prefix), ignore_errors=True)


def unexplained(senders, receivers):
    """Packets accepted that were neither received nor counted, beyond what a kill can hide."""
    lost = sum(end["tx_errors"] for end in senders)
    lost += sum(end["rx_missed_errors"] + end["rx_errors"] for end in receivers)
    gap = sum(end.ledger.accepted for end in senders) - lost
    gap -= sum(end.ledger.received for end in receivers)
    # A process killed within a burst has not written that burst down.
    least = -BURST * sum(end.ledger.sending for end in senders if not end.alive)
    most = BURST * sum(end.ledger.receiving for end in receivers if not end.alive)
    return 0 if least <= gap <= most else gap


class Link:
    """The processes that have been at the two sides of a link, the present ones last."""

    def __init__(self, folder, devargs, **shape):
        self.folder, self.shape = folder, shape
        self.name = unique("faults")
        self.devargs = f"link={self.name},{devargs}"
        self.sides = [], []
        self.everybody = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for end in self.everybody:
            end.clear_up()
            print(f"--- {end.log.name}: {end.ledger}\n{dict(+end.last)}\n{end.output()[-2000:]}")
        for path in self.socket_path().parent.glob(f"{self.name}*"):
            path.unlink()

    def socket_path(self):
        usual = "/run/tack" if os.geteuid() == 0 else f"/tmp/tack-{os.geteuid()}"
        return Path(os.environ.get("TACK_RUNTIME_DIR", usual), f"{self.name}.sock")

    def spawn(self, *devargs, **shape):
        """A process that is in no account."""
        self.everybody.append(End(self.folder, unique("tack-test-"), *(devargs or [self.devargs]),
                                  **self.shape | shape))
        return self.everybody[-1]

    def join(self, side, *devargs, **shape):
        self.sides[side].append(self.spawn(*devargs, **shape))
        return self.sides[side][-1]

    def rerun(self, side):
        """The same command again."""
        self.everybody.append(self.sides[side][-1].again())
        self.sides[side].append(self.everybody[-1])
        return self.everybody[-1]

    @property
    def ends(self):
        return [side[-1] for side in self.sides if side]

    def open(self, first=None, second=None):
        self.join(0, **first or {})
        self.join(1, **second or {})
        self.wait_until_up()
        return self.ends

    def wait_until_up(self):
        for end in self.ends:
            end.wait_until("up", 1)

    def load(self, shortest=60, longest=1514):
        """Has both ends send as fast as they can, and sees packets arrive at both."""
        for end in self.ends:
            end.do(f"send {shortest} {longest}")
        for end in self.ends:
            end.wait_for_more("received", 3000)

    def borrow(self):
        """Has the second end hold packets of the first, while more flow past them."""
        lender, borrower = self.ends
        borrower.do(f"hold {HELD}")
        lender.do(LONG)
        borrower.wait_for_more("received", 3000)
        assert borrower["held"] == HELD <= borrower["rx_lent_packets"]
        return lender, borrower

    def losses(self):
        return sum(end[name] for side in self.sides for end in side
                   for name in ("tx_errors", "rx_errors", "rx_missed_errors"))

    def settle(self):
        """Ends the traffic. No packet was harmed, each loss was counted, and every mbuf is back."""
        living = [end for end in self.ends if end.alive]
        for end in living:
            end.do("send", "feed", "ignore", "release")
        for senders, receivers in (self.sides, self.sides[::-1]):
            wait_for(lambda: unexplained(senders, receivers) == 0,
                     lambda: f"{unexplained(senders, receivers)} packets to be explained")
        for end in living:
            end.wait_until("rx_mbufs", 0)
            end.wait_until("tx_mbufs", 0)
        for end in self.everybody:
            assert (end.ledger.corrupt, end.ledger.disordered) == (0, 0)
            assert end.last["rx_bad_report_drops"] == 0
