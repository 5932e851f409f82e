# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Pointers between two processes in each of EAL's memory modes and between users, and dumpcap."""

import base64
import io
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap, wrpcap

from support.guest import run_in_guest
from support.harness import BUILD, DRIVER, TIMEOUT, unique

ROOT, USER, OTHER_USER = 0, 65534, 65533
NO_HUGE = "--no-huge -m 128 --no-shconf"
CPUS = ",".join(map(str, sorted(os.sched_getaffinity(0))))

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root, to be other users")


@pytest.fixture(scope="module")
def stage():
    """A folder with the program and the driver, which any user can read and meet in."""
    with tempfile.TemporaryDirectory() as name:
        for path in BUILD / "app/test/ethdev/test-memory", BUILD / "drivers" / DRIVER:
            os.chmod(shutil.copy(path, name), 0o755)
        os.chmod(name, 0o777)
        yield Path(name)


def pair(stage, sender, echo=NO_HUGE, users=(None, None), devargs="", how="pointers", back=None,
         mib=16, cpus=CPUS, limit=2 * TIMEOUT):
    """A shell command that runs both ends, with these EAL options. `back` is the echo's `how`."""
    link = unique("memory") if users[0] == users[1] else stage / unique("link")

    def end(eal, user, way, role):
        become = "" if user is None else f"setpriv --reuid={user} --regid={user} --clear-groups"
        return (f"timeout {limit} {become} env RUNTIME_DIRECTORY=$({become} mktemp -dp {stage}) "
                f"LD_LIBRARY_PATH={stage} {stage}/test-memory '--lcores=0@({cpus})' --no-pci "
                f"--no-telemetry --file-prefix={role} -d {DRIVER} {eal} "
                f"-- link={link},inline=never,{devargs} {way} {role}")

    return (f"cd /; {end(echo, users[1], back or how, 'echo')} & "
            f"{end(sender, users[0], how, mib)} || kill $!; wait $!")


def check(done):
    printed = done.stdout + done.stderr
    assert done.returncode == 0, printed
    assert "[  PASSED  ] 5 test(s)" in printed and "[  PASSED  ] 1 test(s)" in printed, printed


def run_here(command):
    check(subprocess.run(["bash", "-c", command], capture_output=True, text=True))


def test_without_huge_pages(stage):
    run_here(pair(stage, NO_HUGE))


@needs_root
@pytest.mark.parametrize("users, devargs, how", [
    ((USER, USER), "", "pointers"),
    ((ROOT, USER), "", "inline"),
    ((USER, ROOT), "share=1", "pointers"),
    ((USER, OTHER_USER), "", "inline"),
])
def test_users_share_only_with_themselves_unless_told(stage, users, devargs, how):
    run_here(pair(stage, NO_HUGE, users=users, devargs=devargs, how=how))


# Legacy mode takes every free page for a moment, so its peer has none.
HUGE_PAGES = {
    "files": dict(sender="", echo="--in-memory"),
    "in memory": dict(sender="--in-memory", echo="--single-file-segments"),
    "one file": dict(sender="--single-file-segments", echo=""),
    "one file in memory": dict(sender="--in-memory --single-file-segments"),
    "legacy": dict(sender="--legacy-mem --socket-mem=96,0"),
    # With both options EAL keeps no descriptors.
    "legacy in one file": dict(sender="--legacy-mem --single-file-segments --socket-mem=96,0",
                               how="inline", back="pointers"),
    "unlinked": dict(sender="--huge-unlink --match-allocations"),
    "not root": dict(sender="--in-memory", echo="--in-memory", users=(USER, USER)),
    "root and a user": dict(sender="", echo="--in-memory", users=(ROOT, USER), devargs="share=1"),
    "more pages than a message has files": dict(sender="--in-memory", mib=540),
}
MORE_PAGES = "echo 300 >/sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages; "
CAPTURED = [bytes(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") /
                  IP(src="192.0.2.1", dst="192.0.2.2") / UDP() / (bytes([n]) * (20 + 80 * n)))
            for n in range(16)]
# dumpcap has no -d, so the driver goes into DPDK's folder, which the guest forgets afterwards.
# The primary takes its memory first, since DPDK cannot grow its heap while it answers dumpcap.
INSPECT = f"""
trap 'kill -9 $(jobs -p) 2>/dev/null; tail primary feeder >&2' EXIT
await() {{ until "$@"; do sleep 1; kill -0 $! && [ $SECONDS -lt 500 ] || exit; done; }}
cp {DRIVER} /usr/lib/*/dpdk/pmds-*/
./test-memory -l 0 --no-pci --socket-mem=96,32 --file-prefix=first \\
    -- link=seen,inline=never pointers echo &>primary &
primary=$!
mkfifo typed
dpdk-testpmd -l 0,1 --no-pci {NO_HUGE} --vdev net_pcap0,rx_pcap=in.pcap,infinite_rx=1 \\
    --vdev net_tack0,link=seen -- -i --total-num-mbufs=4096 --no-mlockall --no-flush-rx \\
    <typed &>feeder &
exec 3>typed
await grep -q 'RUN.*echo' primary
timeout -s KILL 300 dpdk-dumpcap --file-prefix=first -i 0 -c 200 -w out.pcapng >&2 &
await test -e out.pcapng
echo start >&3
wait $! || exit
echo stop >&3
timeout -s KILL 300 dpdk-proc-info --no-pci --file-prefix=first -- --xstats >&2 || exit
echo quit >&3
wait $primary && base64 out.pcapng
"""


@pytest.fixture(scope="module")
def guest(stage):
    """Every run on huge pages, in one boot."""
    wrpcap(str(stage / "in.pcap"), CAPTURED, linktype=1)
    commands = {name: MORE_PAGES * ("mib" in case) + pair(stage, cpus="0", limit=400, **case)
                for name, case in HUGE_PAGES.items()}
    return run_in_guest({**commands, "inspect": f"cd {stage}{INSPECT}"},
                        timeout=1800, GUEST_HUGEPAGES=64)


@pytest.mark.full
@pytest.mark.parametrize("name", HUGE_PAGES)
def test_on_huge_pages(guest, name):
    check(guest[name])


@pytest.mark.full
def test_dumpcap_and_proc_info_look_into_a_running_port(guest):
    done = guest["inspect"]
    assert done.returncode == 0, done.stderr
    frames = [bytes(frame) for frame in rdpcap(io.BytesIO(base64.b64decode(done.stdout)))]
    assert len(frames) >= 200 and set(frames) == set(CAPTURED)
    assert "tx_pointer_packets: 0\n" not in done.stderr and "tx_pointer_packets: " in done.stderr
