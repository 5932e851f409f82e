# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The build's options, its check of DPDK's source tree, and scripts that remove no package."""

import os
import re
import shutil
import subprocess

import pytest

from support.harness import BUILD, DRIVER, TOP, dpdk_source, unique, wait_for

NIC_LIBRARIES = re.compile(r"hwloc|ibverbs|infiniband/|mlx5(?!_keys)")


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


def set_up_link_only(build):
    output("meson", "setup", build, TOP, "-Dlink_only=true", "-Dwerror=true",
           f"-Ddpdk_source={dpdk_source() or ''}")


def check_tree(folder, version):
    return subprocess.run([TOP / "buildtools/dpdk-source.py", version, "--check", folder],
                          capture_output=True, text=True)


def test_source_must_match_the_library(tmp_path):
    assert "is not a DPDK source tree" in check_tree(tmp_path, "22.11.1").stderr
    (tmp_path / "lib/ethdev").mkdir(parents=True)
    (tmp_path / "lib/ethdev/ethdev_driver.h").touch()
    (tmp_path / "VERSION").write_text("22.11.1\n")
    assert check_tree(tmp_path, "22.11.1").stdout.strip() == str(tmp_path)
    refused = check_tree(tmp_path, "22.11.11")
    assert refused.returncode == 1
    assert "is DPDK 22.11.1, but the installed library is DPDK 22.11.11" in refused.stderr


def test_installing_removes_nothing_and_holds_back_only_open_vswitch(tmp_path):
    """With a stand-in for apt-get, and the policy in a scratch folder."""
    (tmp_path / "apt-get").write_text(f"""#!/bin/sh
echo "$@"  >{tmp_path}/arguments
for service in ssh openvswitch-switch; do {tmp_path}/policy $service start; echo $?; done >&2
""")
    (tmp_path / "apt-get").chmod(0o755)
    script = (TOP / "devtools/setup.sh").read_text()
    script = script.replace("/usr/sbin/policy-rc.d", f"{tmp_path}/policy")
    done = subprocess.run(["bash", "-c", f"{script}\ninstall_idle nothing"], capture_output=True,
                          text=True, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert done.stderr.split() == ["0", "101"]
    assert "--no-remove" in (tmp_path / "arguments").read_text().split()
    assert not (tmp_path / "policy").exists()


def test_a_link_only_build_asks_for_no_library_of_nics(tmp_path):
    set_up_link_only(tmp_path)
    wanted = re.findall(r'"name": "([^"]+)"', output("meson", "introspect", "--dependencies",
                                                     tmp_path))
    assert "libdpdk" in wanted and not NIC_LIBRARIES.findall(" ".join(wanted))
    package = (tmp_path / "meson-private/tack.pc").read_text()
    assert "libdpdk" in package and not NIC_LIBRARIES.findall(package)


@pytest.mark.full
def test_a_link_only_build_forwards_and_refuses_other_rails(testpmd):
    build = BUILD / "link-only"  # EAL loads no driver from below /tmp
    shutil.rmtree(build, ignore_errors=True)
    set_up_link_only(build)
    output("ninja", "-C", build)
    headers = output("ninja", "-C", build, "-t", "deps")
    assert "rte_ethdev.h" in headers and not NIC_LIBRARIES.findall(headers)
    driver = build / "drivers" / DRIVER
    linked = output("readelf", "--dynamic", "--dyn-syms", "--wide", driver)
    assert "librte_ethdev" in linked and not NIC_LIBRARIES.findall(linked)

    # Two rails, since the port then works out their distances.
    rails = f"link={unique('near')}@0,link={unique('far')}@1"
    pmd = testpmd(f"net_tack0,{rails}", f"net_tack1,{rails}", eal=("--no-pci", "-d", driver))
    wait_for(lambda: pmd.link_is_up(0) and pmd.link_is_up(1), "the link")
    pmd.run("start tx_first")
    wait_for(lambda: pmd.xstats(1)["rx_good_packets"] > 1000, "packets")
    pmd.run("stop")
    for devarg, rail in ("nic=auto", "nic"), ("nic=mlx5_0", "nic"), ("port=net_null0", "port"):
        lines = pmd.run(f"port attach net_tack2,{devarg}").splitlines()
        assert [line.split("net_tack2: ")[1] for line in lines if "net_tack2: " in line] == [
            f"this build has no {rail}= rail; build Tack without -Dlink_only"]
    pmd.quit()
