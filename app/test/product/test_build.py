# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The build accepts only a DPDK source tree that matches, and the scripts remove no package."""

import os
import subprocess

from support.harness import TOP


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
