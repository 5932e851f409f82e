# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Which NICs a port takes, and how it leaves them."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from cxsim.machine import Machine, cxsim, upstream
from support.harness import BUILD, DRIVER, TIMEOUT, Console, wait_for

SIOCGIFFLAGS, SIOCGIFMTU, IFF_UP = 0x8913, 0x8921, 1
CPUS = ",".join(map(str, os.sched_getaffinity(0)))
SUITE = [BUILD / "app/test/mlx5/test-mlx5-host", f"--lcores=0@({CPUS})", "--no-pci", "--no-huge",
         "-m", "256", "--no-shconf", "--no-telemetry", "--"]
IDLE = ["--disable-device-start", "--total-num-mbufs=4096"]


class Host(Machine):
    """Four functions on one node, which outlast the programs that use them."""

    def __init__(self, folder):
        super().__init__(folder)
        self.keeper = Console(folder / "keeper.log", [
            *self.wrapper("--functions=4", "--nodes=0,0,0,0"), "cat"])
        wait_for(self.control.exists, "cxsim")
        self.sysfs = self.control.resolve().parent / "sys"

    def interface(self, name):
        """Its MTU, whether it is up, and its alias."""
        done = subprocess.run([*self.joiner(), sys.executable, "-c", f"""if True:
            import fcntl, socket, struct
            with socket.socket() as s:
                for command in {SIOCGIFMTU}, {SIOCGIFFLAGS}:
                    reply = fcntl.ioctl(s, command, struct.pack("40s", b"{name}"))
                    print(struct.unpack_from("H", reply, 16)[0])"""],
                              capture_output=True, check=True, timeout=TIMEOUT)
        mtu, flags = map(int, done.stdout.split())
        alias = (self.sysfs / "class/net" / name / "ifalias").read_text()
        return mtu, bool(flags & IFF_UP), alias.strip()

    def function(self, number):
        return self.sysfs / f"class/infiniband/mlx5_{number}/device"


@pytest.fixture
def host(tmp_path):
    machine = Host(tmp_path)
    with machine.keeper:
        yield machine


def taken(pmd, port=0):
    """The function whose address the port has."""
    return int(re.search(r"02:00:00:00:55:0(\d)", pmd.run(f"show port {port} macs"))[1])


def attach(pmd, devargs):
    return pmd.run(f"port attach net_tack9,{devargs}")


def test_claims_changes_costs_and_shortages():
    done = cxsim("--functions=4", "--virtual=1", "--counters", "--", *SUITE)
    assert done.returncode == 0 and "SKIPPED" not in done.stdout, done.stdout + done.stderr
    assert not re.search(r"(violations|leaked_objects) [1-9]", done.stderr)


def test_an_exit_without_a_close_puts_the_interface_back(host):
    subprocess.run([*host.joiner(), *SUITE, "exit"], check=True, timeout=TIMEOUT)
    assert host.interface("cxsim0") == (1500, True, "")


def test_the_next_port_undoes_what_a_killed_one_left(testpmd, host):
    (host.sysfs / "class/net/cxsim0/ifalias").write_text("to rack 7\n")
    first = testpmd("net_tack0,nic=mlx5_0", wrapper=[*host.joiner(), "sh", "-c",
                                                     'echo "pid $$"; exec "$@"', "-"], args=IDLE)
    first.run("port start 0", "port stop 0", "port config mtu 0 2000", "set link-down port 0")
    second = testpmd("net_tack0,nic=auto", wrapper=host.joiner(), args=IDLE)
    assert taken(second) == 1
    assert "another port has it" in attach(second, "nic=cxsim0")
    assert host.interface("cxsim0")[:2] == (2000, False)
    os.kill(int(re.search(r"pid (\d+)", first.output())[1]), 9)
    first.process.wait(TIMEOUT)
    assert "is attached" in attach(second, "nic=cxsim0")
    second.quit()
    assert host.interface("cxsim0") == (1500, True, "to rack 7")


def test_a_nic_that_dpdks_driver_has_is_not_taken_again(testpmd, host):
    pmd = testpmd("net_tack0,nic=auto", wrapper=host.joiner(), args=IDLE,
                  eal=["-d", DRIVER, *upstream(0)])
    assert taken(pmd, 1) == 1
    pmd = testpmd("net_tack0,nic=cxsim2,port=c2:00.0", "net_tack1,port=c2:00.0",
                  "net_tack2,nic=mlx5_2", wrapper=host.joiner(), args=IDLE,
                  eal=["-d", DRIVER, *upstream(2)])
    assert "nic=cxsim2 and port=c2:00.0 are the same NIC" in pmd.output()
    assert "nic=mlx5_2: another port has it" in pmd.output()


def test_functions_that_cannot_be_rails_are_skipped_and_explained(testpmd, host):
    (host.sysfs / "class/infiniband_verbs/uverbs0").unlink()
    shutil.rmtree(host.function(1) / "net")
    (host.function(2) / "net/cxsim2/master/bonding").mkdir(parents=True)
    (host.function(3) / "net/rep0").mkdir()
    (host.function(3) / "net/rep0/phys_port_name").write_text("pf0vf0\n")
    pmd = testpmd(wrapper=host.joiner(), args=IDLE)
    for name, cause in [("mlx5_0", "no node in /dev/infiniband"), ("rep0", "a representor"),
                        ("mlx5_1", "has no network interface"), ("mlx5_2", "in a kernel bond")]:
        assert cause in attach(pmd, f"nic={name}")
    assert "no NIC is free: mlx5_1: it has no" in attach(pmd, "nic=auto,allow=mlx5_1")
    attach(pmd, "nic=auto")
    assert taken(pmd) == 3


def test_drops_are_counted_in_switchdev_mode(testpmd, host):
    device = host.sysfs / "class/infiniband/mlx5_0"
    (device / "ports/1/hw_counters").rename(device / "hw_counters")
    pmd = testpmd("net_tack0,nic=mlx5_0", wrapper=host.joiner())
    (device / "hw_counters/out_of_buffer").write_text("744\n")
    assert pmd.xstats(0)["rx_missed_errors"] == 744


def test_verbs_is_told_of_removals_before_anything_can_start_it():
    done = subprocess.run(["env", "-u", "RDMAV_ALLOW_DISASSOC_DESTROY", sys.executable, "-c", f"""
import ctypes
ctypes.CDLL("{BUILD / 'drivers' / DRIVER}")
raise SystemExit(not ctypes.CDLL(None).getenv(b"RDMAV_ALLOW_DISASSOC_DESTROY"))"""],
                          timeout=TIMEOUT)
    assert done.returncode == 0


@pytest.mark.parametrize("commands, use", [
    ("address add 192.0.2.1/24 dev cxsim0", "has an IP address"),
    ("address add 2001:db8::1/64 dev cxsim0", "has an IP address"),
    ("route add 198.51.100.0/24 dev cxsim0", "carries a route"),
    ("link add up0 type bridge\nlink set cxsim0 master up0", "is part of a bond or a bridge"),
    ("link add up0 link cxsim0 type macvlan", "carries a VLAN or another interface"),
], ids=["ipv4", "ipv6", "route", "bridge", "macvlan"])
def test_an_interface_that_the_host_uses_is_left_alone(testpmd, host, tmp_path, commands, use):
    """The kernel has interfaces of the functions' names, in a namespace. Both are up."""
    (tmp_path / "ip").write_text("link add cxsim0 type veth peer name cxsim1\n"
                                 f"link set cxsim0 up\nlink set cxsim1 up\n{commands}\n")
    inside = ["unshare", "-rn", "sh", "-c", f'ip -batch {tmp_path}/ip && exec "$@"', "-"]
    if subprocess.run([*inside, "true"], timeout=TIMEOUT).returncode != 0:
        pytest.skip("needs a network namespace with such an interface")
    # What a port that was killed before the host took the interface would have left.
    (host.sysfs / "class/net/cxsim0/ifalias").write_text(
        "[tack changed mtu 1400 to 1500, up 0 to 1]\n")
    pmd = testpmd("net_tack0,nic=auto", "net_tack1,nic=mlx5_0", args=IDLE,
                  wrapper=[*inside, *host.joiner()], eal=["--no-pci", "-d", DRIVER, "--no-shconf"])
    assert taken(pmd) == 1 and taken(pmd, 1) == 0
    pmd.run("port start 1", "port stop 1")
    refusals = pmd.run("port config mtu 1 2000", "set link-down port 1")
    assert refusals.count(f"the host uses cxsim0, which {use}") == 2
    assert host.interface("cxsim0") == (1500, True, "")
