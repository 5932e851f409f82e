# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""What meson installs, staged in a folder: its place, its symbols, and programs built on it."""

import contextlib
import json
import os
import re
import shutil
import subprocess

import pytest

from support.harness import BUILD, DRIVER, TIMEOUT, TOP, dpdk_source

LIBRARIES = {
    "librte_net_tack": ("rte_pmd_tack.h", "rte_pmd_tack_", "TACK_0"),
    "libtack_link": ("tack_link.h", "tack_link_", "TACK_LINK_0"),
    "libtack_msg": ("tack_msg.h", "tack_msg_", "TACK_MSG_1"),
}
INSTALL_LOG = BUILD / "meson-logs/install-log.txt"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=5 * TIMEOUT, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def real_install_set_aside():
    """Its log may belong to root, and "ninja uninstall" removes what the log lists."""
    aside = INSTALL_LOG.with_suffix(".kept")
    with contextlib.suppress(FileNotFoundError):
        INSTALL_LOG.rename(aside)
    try:
        yield
    finally:
        INSTALL_LOG.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            aside.rename(INSTALL_LOG)


class Stage:
    def __init__(self, root):
        self.root = root
        with real_install_set_aside():
            run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)
        for path in root.rglob("*.pc"):
            path.write_text(path.read_text().replace("prefix=/", f"prefix={root}/", 1))
        for path in root.rglob("*.so"):
            if path.is_symlink() and (target := path.readlink()).is_absolute():
                path.unlink()
                path.symlink_to(f"{root}{target}")
        self.libdir = self.file("libtack_msg.a").parent
        self.env = dict(os.environ)
        for name, folder in (("PKG_CONFIG_PATH", "pkgconfig"), ("LD_LIBRARY_PATH", "")):
            self.env[name] = f"{self.libdir / folder}:{os.environ.get(name, '')}".rstrip(":")

    def file(self, name):
        (path,) = {path.resolve() for path in self.root.rglob(name)}
        return path

    def page(self, name):
        return self.file(name).read_text().replace("\\-", "-")

    def flags(self, *arguments):
        return run("pkg-config", "--cflags", "--libs", *arguments, env=self.env).split()


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    if "libasan" in run("readelf", "-d", BUILD / "drivers" / DRIVER):
        pytest.skip("a sanitized build is not for installing")
    return Stage(tmp_path_factory.mktemp("stage"))


def test_staging_does_not_change_what_uninstall_removes(stage):
    assert not INSTALL_LOG.exists() or str(stage.root) not in INSTALL_LOG.read_text()


def test_the_driver_goes_where_dpdk_looks(stage):
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    chosen = {option["name"]: option["value"] for option in options}
    if (chosen["prefix"], chosen["driver_dir"]) != ("/usr/local", ""):
        pytest.skip("this build chose its own folders")
    macros = run("cc", "-E", "-dM", "-xc", os.devnull,
                 *run("pkg-config", "--cflags", "libdpdk").split())
    folder = re.search(r'RTE_EAL_PMD_PATH "/(.*)"', macros)[1]
    assert stage.file(DRIVER) == (stage.root / folder / DRIVER).resolve()


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_exports_its_header_and_nothing_else(stage, library):
    header, prefix, version = LIBRARIES[library]
    code = re.sub(r"(?s)/\*.*?\*/|static inline.*?\n}", "", stage.file(header).read_text())
    declared = set(re.findall(rf"\b({prefix}\w+)\(", code))
    assert len(declared) > 10

    def symbols(option, suffix):
        listing = run("nm", option, "--defined-only", stage.file(library + suffix))
        return set(re.findall(r"(?m)^\w+ [^A] (\S+)$", listing))

    assert symbols("-D", ".so") == {f"{name}@@{version}" for name in declared}
    assert symbols("-g", ".a") == declared


@pytest.mark.parametrize("compiler", [("cc", "-xc", "-std=c11"), ("c++", "-xc++", "-std=c++11")])
def test_the_headers_stand_alone(stage, compiler):
    for header, _, _ in LIBRARIES.values():
        run(*compiler, "-Wall", "-Wextra", "-Werror", "-fsyntax-only",
            f"-I{stage.file(header).parent}", "-", input=f"#include <{header}>\n")


def test_pmdinfo_and_the_man_page_list_every_devarg(stage):
    drivers = json.loads(run("/usr/bin/python3", shutil.which("dpdk-pmdinfo.py"),
                             stage.file(DRIVER)))
    (params,) = [driver["params"] for driver in drivers if driver["name"] == "net_tack"]
    parser = (TOP / "drivers/net/tack/tack_devarg_values.c").read_text()
    keys = re.findall(r'\{ "(\w+)", parse_', parser)
    for kind in TOP.glob("drivers/net/tack/rails/*/*_kind.h"):
        keys += re.findall(r'(?:\.name =|\] = \{) "(\w+)"', kind.read_text())
    assert {"inline", "link", "lend"} <= set(keys)
    assert sorted(re.findall(r"(\w+)=", params)) == sorted(keys)
    assert all(f"{key}=" in stage.page("tack.7") for key in keys)


@pytest.mark.parametrize("static", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_forwarder_builds_with_pkg_config(stage, tmp_path, static):
    program = tmp_path / "fwd"
    run("cc", TOP / "examples/fwd.c", "-o", program, *stage.flags(*["--static"] * static, "tack"))
    assert ("librte_" in run("readelf", "-d", program)) != static
    assert "lcore 1 forwarded" in run(program, env=stage.env)


@pytest.mark.parametrize("library", ["-ltack_link", "-l:libtack_link.a"])
def test_the_echo_builds_with_pkg_config_and_no_dpdk(stage, tmp_path, library):
    program = tmp_path / "echo"
    flags = [flag.replace("-ltack_link", library) for flag in stage.flags("--static", "tack-link")]
    run("cc", "-std=c11", TOP / "examples/echo.c", "-o", program, *flags)
    assert "rte_" not in run("ldd", program, env=stage.env)
    assert "Usage" in run(program, "--help", env=stage.env)


def test_messaging_links_statically(stage, tmp_path):
    program = tmp_path / "allreduce"
    flags = [flag.replace("-ltack_msg", "-l:libtack_msg.a")
             for flag in stage.flags("--static", "tack-msg")]
    run("cc", TOP / "examples/allreduce.c", "-o", program, *flags)
    assert "libtack" not in run("readelf", "-d", program)
    run(program)


def test_a_second_copy_of_the_driver_leaves_telemetry_to_the_first(testpmd, tmp_path):
    shutil.copy(BUILD / "drivers" / DRIVER, tmp_path / "installed.so")
    paths = f"{BUILD}/drivers:{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    app = testpmd("net_tack0", eal=("--no-pci", "-d", DRIVER, "-d", "installed.so"),
                  env={"LD_LIBRARY_PATH": paths})
    assert app.telemetry("/tack/list") == [0]


@pytest.mark.parametrize("command", ["bench link", "bench msg", "top", "topo"])
def test_a_man_page_has_every_option(stage, command):
    tool, *words = f"tack-{command}".split()
    options = set(re.findall(r"--[a-z-]+", run(stage.file(tool), *words, "--help", env=stage.env)))
    assert len(options) > 3
    assert options <= set(re.findall(r"--[a-z-]+", stage.page(f"{tool}.1")))


def test_tools_look_for_their_libraries_under_the_prefix(stage):
    libdir = "/" + str(stage.libdir.relative_to(stage.root))
    if not libdir.startswith("/usr/lib"):
        assert f"runpath: [{libdir}]" in run("readelf", "-d", stage.file("tack-bench"))


def test_without_the_tools_all_that_is_installed_is_built(tmp_path):
    run("meson", "setup", tmp_path, TOP, "-Dtools=disabled", "-Dtests=disabled",
        f"-Ddpdk_source={dpdk_source() or ''}")
    targets = json.loads((tmp_path / "meson-info/intro-targets.json").read_text())
    built = run("ninja", "-C", tmp_path, "-t", "commands")
    installed = [os.path.relpath(target["filename"][0], tmp_path)
                 for target in targets if target["installed"]]
    assert len(installed) >= 4
    assert [name for name in installed if not re.search(rf" {name}(\s|$)", built)] == []


def test_the_packages_have_the_version_of_the_project():
    project = json.loads((BUILD / "meson-info/intro-projectinfo.json").read_text())
    assert (TOP / "debian/changelog").read_text().startswith(f"tack ({project['version']}) ")
