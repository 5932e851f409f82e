# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""From a clone to a user's own program: as Debian packages, and as a meson subproject."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.harness import TOP, Console, wait_for
from support.manual import block

pytestmark = pytest.mark.full

BUILD_TIMEOUT = 3600
GUIDE = "doc/embedding.md"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
CLEAN = ["env", "-uLD_LIBRARY_PATH", "-uPKG_CONFIG_PATH", "-uTACK_BUILD"]

# Whatever is written to the system's folders goes to memory, and ends with the namespace.
OVERLAYS = """
mount -t tmpfs tmpfs "$1"
for folder in etc usr var; do
    mkdir "$1/$folder" "$1/$folder.work"
    mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work" \
        "/$folder"
done
echo ready
read -r _
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=BUILD_TIMEOUT, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def clone(folder):
    if not (TOP / ".git").exists():
        pytest.skip("needs a git checkout")
    run("git", "clone", "--quiet", f"file://{TOP}", folder)


class System:
    """This machine as it is once the packages are installed, seen through a mount namespace."""

    def __init__(self, holder, home):
        self.home = home
        self.packages = []
        self.root = ["nsenter", f"--mount=/proc/{holder}/ns/mnt", *CLEAN, f"--chdir={home}"]
        self.user = [*self.root, f"HOME={home}", f"XDG_RUNTIME_DIR={home}", *NOBODY]

    def install(self):
        source = self.home / "tack"
        clone(source)
        run(*self.root, source / "devtools/package.sh")
        self.packages = [Path(shutil.copy(path, self.home)) for path in source.glob("build/*.deb")]
        run(*self.root, "apt-get", "install", "--yes", "--reinstall", "--no-install-recommends",
            *self.packages)
        shutil.rmtree(source)

    def contents(self, name):
        """A container's dpkg may be set to leave man pages out, so this looks in the package."""
        (package,) = [path for path in self.packages if path.name.startswith(f"{name}_")]
        return run("dpkg-deb", "--contents", package)


@pytest.fixture(scope="module")
def system():
    if os.getuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    # Not pytest's folder, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="tack-") as home, \
            tempfile.TemporaryDirectory(prefix="tack-") as layers, \
            subprocess.Popen(["unshare", "--mount", "sh", "-ec", OVERLAYS, "sh", layers],
                             stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if holder.stdout.readline() != "ready\n":
            pytest.skip("cannot mount an overlay in a mount namespace")
        shutil.chown(home, 65534, 65534)
        installed = System(holder.pid, Path(home))
        installed.install()
        yield installed


def test_stock_testpmd_forwards_for_a_user_who_is_not_root(system, testpmd):
    app = testpmd("net_tack0", eal=["--no-pci"], wrapper=system.user)
    assert Path(f"/proc/{app.process.pid}").stat().st_uid == 65534
    app.run("start tx_first")
    wait_for(lambda: app.xstats(0)["rx_good_packets"] > 10_000, "packets to go round")
    app.run("stop")
    app.quit()


def test_the_driver_is_tied_to_its_release_of_dpdk(system):
    release = run(*system.root, "pkg-config", "--modversion", "libdpdk").strip()
    version, depends = run(*system.root, "dpkg-query", "-W", "-f=${Version}\n${Depends}",
                           "tack-driver").split("\n")
    assert version.endswith(f"+dpdk{release}")
    bounds = re.findall(r"librte-ethdev[\d.]+ \((\S+) (\S+)\)", depends)

    def admits(candidate):
        return all(subprocess.run(["dpkg", "--compare-versions", candidate, *bound]).returncode == 0
                   for bound in bounds)

    series, _, patch = release.rpartition(".")
    assert admits(f"{release}-1~deb12u9")
    assert not any(admits(f"{series}.{int(patch) + step}-1") for step in (-1, 1))


@pytest.mark.parametrize("name, expected", [
    ("tack-link-tools", "dump tap"), ("tack-tools", "bench read-capture testpmd top topo")])
def test_every_tool_runs_and_has_a_man_page(system, name, expected):
    files = run(*system.root, "dpkg-query", "--listfiles", name)
    tools = re.findall(r"(?m)^/usr/bin/(.+)", files)
    assert sorted(tools) == [f"tack-{tool}" for tool in expected.split()]
    for tool in tools:
        assert f"/man1/{tool}.1.gz" in system.contents(name)
        assert "usage" in run(*system.user, tool, "--help").lower()


def test_libfabric_finds_the_provider_by_itself(system):
    listing = run(*system.user, "env", "-uFI_PROVIDER_PATH", "fi_info", "-p", "tack")
    assert "provider: tack" in listing


@pytest.mark.parametrize("word, printed", [
    ("--libs tack)", "lcore 1 forwarded"),
    ("--static tack)", "lcore 1 forwarded"),
    ("--libs tack-msg)", "ok: 4 ranks"),
])
def test_an_example_builds_with_pkg_config_alone(system, word, printed):
    for name in ("fwd.c", "ports.h", "allreduce.c", "ranks.h"):
        shutil.copy(TOP / "examples" / name, system.home)
    assert printed in run(*system.user, "sh", "-ec", block(GUIDE, word))


def test_the_echo_builds_and_runs_from_packages_that_need_no_dpdk(system, testpmd, tmp_path):
    assert "Usage" in run(*system.user, "sh", "-ec", block("doc/without-dpdk.md", "pkg-config"))
    assert not re.search("dpdk[^\\d]|librte", run(
        *system.root, "dpkg-query", "-W", "-f=${Depends}\n", "libtack-link*", "tack-link-tools"))
    assert "/man1/tack-echo.1.gz" in system.contents("libtack-link-dev")
    link = system.home / "link"
    with Console(tmp_path / "echo", [*system.user, "./tack-echo", link]) as echo:
        app = testpmd(f"net_tack0,link={link}", eal=["--no-pci"], wrapper=system.user)
        echo.expect("the link is up")
        wait_for(lambda: app.link_is_up(0), "the link")
        app.run("start tx_first")
        wait_for(lambda: app.xstats(0)["rx_good_packets"] > 1000, "packets to go round")
        assert run(*system.user, "sh", "-c",
                   f"tack-dump -c 5 {link} | tcpdump -n -r -").count("UDP, length") == 5


def test_an_example_builds_with_tack_as_a_subproject(tmp_path):
    clone(tmp_path / "subprojects/tack")
    for name in ("fwd.c", "ports.h", "allreduce.c", "ranks.h"):
        shutil.copy(TOP / "examples" / name, tmp_path)
    (tmp_path / "meson.build").write_text(block(GUIDE, "project("))
    printed = run(*CLEAN, "sh", "-ec", block(GUIDE, "--force-fallback-for"), cwd=tmp_path)
    assert "lcore 1 forwarded" in printed
    assert "ok: 4 ranks" in run(tmp_path / "build/allreduce")

    assert not list(tmp_path.glob("build/subprojects/tack/app"))
    assert "No tests defined" in run("meson", "test", "-C", tmp_path / "build")
    assert run("meson", "introspect", "--installed", tmp_path / "build").strip() == "{}"
