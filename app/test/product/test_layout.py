# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The built objects keep to doc/architecture.md: no circles of calls, and no look over a wall."""

import functools
import graphlib
import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from support.harness import BUILD, TOP

PORT = "drivers/net/tack/"
RAILS = PORT + "rails/"
PARTS = [PORT] + sorted({f"lib/{path.relative_to(TOP).parts[1]}/"
                         for path in TOP.glob("lib/**/*.c")})


def output(*command):
    return subprocess.run(command, cwd=BUILD, check=True, capture_output=True, text=True).stdout


@functools.cache
def from_top(path):
    """A path of the build's, from the top of the tree if it lies there."""
    return os.path.realpath(BUILD / path).removeprefix(f"{TOP}/")


@functools.cache
def sources():
    """Object -> C file, for the driver and the libraries, but not the tests' builds of them."""
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    return {command["output"]: from_top(command["file"]) for command in commands
            if command["output"].startswith(("drivers/", "lib/"))}


@functools.cache
def symbols():
    """Name -> the C file that defines it, and C file -> the names that it takes from others."""
    owners, needs = {}, defaultdict(set)
    for line in output("nm", "-APg", *sources()).splitlines():
        built, name, kind = line.split()[:3]
        if kind in "Uwv":
            needs[sources()[built[:-1]]].add(name)
        else:
            owners[name] = sources()[built[:-1]]
    return owners, needs


def calls():
    """C file -> {a file that it calls or whose data it uses: the names}."""
    owners, needs = symbols()
    graph = {source: defaultdict(list) for source in sources().values()}
    for source, names in needs.items():
        for name in sorted(names & owners.keys()):
            graph[source][owners[name]].append(name)
    return graph


def headers(folder):
    """Each C file under a folder, with each header that the compiler read for it."""
    objects = [built for built, source in sources().items() if source.startswith(folder)]
    assert objects, f"nothing is built from {folder}"
    found = defaultdict(set)
    for record in output("ninja", "-t", "deps", *objects).strip().split("\n\n"):
        title, *paths = record.split("\n")
        assert paths, title
        found[sources()[title.split(":")[0]]] |= {from_top(path.strip()) for path in paths}
    return sorted((source, header) for source in found for header in found[source] - {source})


def circle(graph):
    """The steps of one circle, as (from, to); empty if there is none."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        path = error.args[1][::-1]
        return list(zip(path, path[1:]))
    return []


@pytest.mark.parametrize("part", PARTS)
def test_no_files_call_each_other_in_a_circle(part):
    graph = {source: used for source, used in calls().items() if source.startswith(part)}
    assert graph, f"nothing is built from {part}"
    steps = [f"{a} -> {b}: {' '.join(graph[a][b])}" for a, b in circle(graph)]
    assert not steps, "\n".join(["a circle:", *steps])


def test_no_parts_call_each_other_in_a_circle():
    def part_of(source):
        return next(part for part in PARTS if source.startswith(part))

    graph = defaultdict(set)
    for source, used in calls().items():
        graph[part_of(source)] |= {part_of(other) for other in used} - {part_of(source)}
    assert graph[PORT] and not circle(graph)


def test_a_rail_reads_no_header_of_the_port_or_of_another_rail():
    assert not [(source, header) for source, header in headers(RAILS) if header.startswith(PORT)
                and Path(header).parent not in (Path(RAILS), Path(source).parent)]


def test_the_port_knows_the_rails_only_through_their_table():
    def is_of_a_rail(path):
        return Path(path).parent.parent == Path(RAILS)

    seen = [(source, header) for source, header in headers(PORT)
            if is_of_a_rail(header) and not source.startswith(RAILS)]
    assert {source for source, _ in seen} == {PORT + "tack_kinds.c"}
    assert all(header.endswith("_kind.h") for _, header in seen)


@pytest.mark.parametrize("name", ["tack_msg", "request"])
def test_a_transport_sees_nothing_of_the_engine(name):
    private = {from_top(path) for path in TOP.glob("lib/msg/**/*.h")
               if re.search(rf"\bstruct {name} {{", path.read_text())}
    assert private, f"no header defines struct {name}"
    assert not [pair for pair in headers("lib/msg/transport/") if pair[1] in private]


def test_the_link_library_uses_nothing_of_dpdk():
    assert not [(source, header) for source, header in headers("lib/link/")
                if Path(header).name.startswith("rte_") or header.startswith((PORT, "lib/pkt/"))]
    # The text, since some inline functions are compiled only into the rail.
    assert not [(path.name, name) for path in TOP.glob("lib/link/**/*.[ch]")
                for name in re.findall(r"\b_*rte_\w+", path.read_text(), re.IGNORECASE)]
