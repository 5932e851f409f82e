# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""tack-topo on real machines' files, on made-up machines, and on bad input."""

import json
import os
import random
import re
import subprocess

import pytest

from support.guest import run_in_guest
from support.harness import BUILD, TIMEOUT, shared_file
from topo.machines import cpu, gpu, group, host, machine, nic, node, package, sample

PROGRAM = BUILD / "app/tack-topo"

# For each node, its own NICs; ";" parts switches and cards.
REAL_MACHINES = {
    "coral-lassen.xml": {0: "mlx5_0 mlx5_1", 8: "mlx5_2 mlx5_3"},
    "arm64-ulna-hwloc1.xml": {0: "mlx5_0; mlx5_1 mlx5_2", 1: "mlx5_3"},
    "16intel64-manyVFs.xml": {0: "usnic_0 usnic_1", 1: "usnic_2"},
    "p6-b200.48xl-topo.xml": {
        0: "rdmap79s0 rdmap80s0; rdmap96s0 rdmap97s0",
        1: "rdmap113s0 rdmap114s0 ibp115s0f0 ibp116s0f0; rdmap132s0 rdmap133s0"},
    "boro-84.xml": {0: "hfi1_0; i40iw1 i40iw0", 1: ""},
}


def topo(xml, *args, **options):
    """Runs tack-topo on a machine given as text."""
    return subprocess.run([PROGRAM, *(["-i", "-"] if xml is not None else []), *args], input=xml,
                          capture_output=True, text=True, timeout=TIMEOUT, **options)


def answer(xml, *args, **options):
    done = topo(xml, *args, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def near(xml, anchor, *args):
    return answer(xml, "--near", anchor, *args).splitlines()


def refusal(xml, *args):
    done = topo(xml, *args)
    assert done.returncode in (1, 2) and done.stdout == ""
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize("name", REAL_MACHINES)
def test_real_machines(name):
    xml = shared_file(f"topologies/{name}").read_text()
    everyone = " ".join(REAL_MACHINES[name].values()).replace(";", "").split()
    report = json.loads(answer(xml, "--json"))
    addresses = {card["name"]: card["pci"] for card in report["nics"]}
    assert [entry["node"] for entry in report["nodes"]] == list(REAL_MACHINES[name])
    for entry in report["nodes"]:
        switches = [part.split() for part in REAL_MACHINES[name][entry["node"]].split(";")]
        own = sum(switches, [])
        for anchor in (f"node:{entry['node']}", f"cpu:{re.split('[-,]', entry['cpus'])[-1]}"):
            assert near(xml, anchor) == (own or everyone)[:1]
            assert sorted(near(xml, anchor, "--merge", "sys")) == sorted(everyone)
            if own:
                assert near(xml, anchor, "--merge", "phb") == own
                assert near(xml, anchor, "--merge", "pix") == switches[0]
            else:
                assert "no NIC is within phb" in refusal(xml, "--near", anchor, "--merge", "phb")
        for together in filter(None, switches):
            assert near(xml, f"pci:{addresses[together[0]]}", "--merge", "pix") == together


INFINIBAND = "0207 [15b3:101b]"


@pytest.mark.parametrize("first, second, expected", [
    ([(INFINIBAND, True)], [("0200 [14e4:16d7]", True)] * 2, "00"),
    ([("0200 [14e4:16d7]", True)], [(INFINIBAND, True)], "10"),
    ([(INFINIBAND, True)], [(INFINIBAND, False)], "00"),
    ([(INFINIBAND, False)], [("0200 [15b3:101b]", True)], "10"),
    ([("0200 [15b3:101b]", True), (INFINIBAND, True)], [], "01"),
    ([("0200 [15b3:101b]", True), (INFINIBAND, True)], [("0200 [15b3:101b]", True)], "00 10"),
    ([(INFINIBAND, False)], [(INFINIBAND, False)], "00 10"),
])
def test_ranks_get_live_nics_of_one_link_layer(first, second, expected):
    """Each NIC is named after its node and its function."""
    xml = machine(*(
        package(node(at), cpu(at), *([host([
            nic(f"{at + 1}1:00.{index}", f"{at}{index}", identity=identity, up=up)
            for index, (identity, up) in enumerate(functions)])] if functions else []))
        for at, functions in enumerate((first, second))))
    for merge in "none", "sys":
        assert {name for at in (0, 1) for rank in "01"
                for name in near(xml, f"cpu:{at}", "--rank", rank, "--merge", merge)
                } == set(expected.split())
    assert near(xml, "cpu:1", "--allow", "00") == ["00"]


@pytest.mark.parametrize("question, expected", [
    ("pci:13:00.0 --merge pix", "0 1"),
    ("PCI:00000000:13:00.0 --merge PXB", "0 1 2 4 3"),
    ("pci:14:00.0 --merge pix", "2"),
    ("pci:18:00.1 --merge pix", "4 3"),
    ("pci:a1:00.0 --merge phb", "6"),
    ("node:0 --merge pix", "0 1"),
    ("node:0 --merge pix --allow eth0,mlx5_3,18:00.1,", "0"),
    ("node:0 --merge pix --block [mlx5_0,mlx5_1,mlx5_2]", "4 3"),
    ("node:0 --rank 3", "4"),
    ("node:0 --rank 4", "0"),
    ("node:1", "0"),
    ("cpu:1 --merge sys", "0 1 2 4 3 5 6"),
    ("cpu:0x3 --merge sys", "6 5 0 1 2 4 3"),
    ("node:4 --merge phb", "0 1 2 4 3"),
    ("node:2 --group mlx5_6,mlx5_1 --group mlx5_2", "6 1"),
    ("cpu:3 --group mlx5_6,mlx5_1 --group mlx5_2,15:00.0", "2"),
])
def test_choices(question, expected):
    assert near(sample(), *question.split()) == [f"mlx5_{n}" for n in expected.split()]


def test_memory_that_two_nodes_share_does_not_join_them():
    assert "the nearest, mlx5_0, is at sys" in refusal(sample(), "--near=cpu:1", "--merge=phb")


def test_a_nic_can_be_on_a_node_without_cpus():
    xml = machine(package(node(0), cpu(0)), package(node(1), cpu(1)),
                  group(node(70), host(nic("01:00.0", "far"), gpu("02:00.0"))))
    assert near(xml, "node:70", "--merge=phb") == near(xml, "cpu:1") == ["far"]
    assert json.loads(answer(xml, "--json"))["vdev"] == "net_tack0,nic=far"


@pytest.mark.parametrize("seed", range(20))
def test_random_machines_put_nearer_nodes_first(seed):
    chance = random.Random(seed)
    width = chance.randint(1, 4)
    numbers = chance.sample(range(40), width * chance.randint(1, 3))
    owners = chance.sample(numbers, chance.randint(1, len(numbers)))
    latencies = {a: [10 if a == b else chance.randint(11, 40) for b in numbers] for a in numbers}
    has_matrix = seed % 2 == 0 and len(numbers) > 1
    parts = [group(node(n), cpu(at), *([host(nic(f"{n:02x}:00.0", f"n{n}"))] * (n in owners)))
             for at, n in enumerate(numbers)]
    xml = machine(*(package(*parts[at:at + width]) for at in range(0, len(parts), width)),
                  latencies=latencies if has_matrix else None)
    for at, number in enumerate(numbers):
        def distance(owner):
            there = numbers.index(owner)
            return (owner != number, has_matrix and latencies[number][there],
                    there // width != at // width, owner)

        expected = [f"n{owner}" for owner in sorted(owners, key=distance)]
        assert near(xml, f"node:{number}", "--merge=sys") == expected
        assert near(xml, f"cpu:{at}") == expected[:1]


def test_the_drawing():
    text = answer(sample())
    assert "\n|   |   |   |       |-- GPU 0000:14:00.0\n" in text
    assert "node 4: no CPUs" in text
    assert "NIC mlx5_3 (0000:18:00.0, rdma, ethernet, connectx, down)" in text
    assert re.search(r"(?m)^mlx5_2 +phb +sys +sys +sys +phb +pxb +pix +sys$", text)
    assert "  --vdev net_tack0,nic=mlx5_0,nic=mlx5_5,nic=mlx5_6\n" in text


def test_plain_ethernet_counts_where_nothing_has_rdma():
    xml = machine(node(0), cpu(0), host(nic("01:00.0", netdev="eno1"), nic("02:00.0")))
    assert near(xml, "node:0", "--merge=phb") == ["eno1", "0000:02:00.0"]
    assert "--vdev net_tack0,port=0000:01:00.0\n" in answer(xml)
    assert "has no RDMA NIC" in refusal(xml, "--near=node:0", "--kind=rdma")
    assert near(sample(), "node:0", "--allow=eno1") == ["eno1"]


def test_a_machine_without_a_nic():
    xml = machine(node(0), cpu(0))
    assert "has no NIC" in answer(xml)
    assert "has no NIC" in refusal(xml, "--near=node:0")
    assert json.loads(answer(xml, "--json"))["vdev"] is None


def test_names_stay_text():
    xml = sample().replace('"mlx5_0"', '"$(a)&#10;&quot;é"')
    assert near(xml, "node:0") == ['$(a)?"??']
    assert json.loads(answer(xml, "--json"))["vdev"].startswith("net_tack0,nic=0000:11:00.0,")


@pytest.fixture(params=["its own parser", "libxml2 if installed"])
def either_parser(request, monkeypatch):
    if request.param == "its own parser":
        monkeypatch.setenv("HWLOC_LIBXML", "0")


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_file_that_an_editor_saved(either_parser, end):
    assert answer("\ufeff" + end + sample().replace("\n", end)) == answer(sample())


def test_a_file_in_utf_16_is_read_or_named(either_parser, tmp_path):
    (tmp_path / "wide.xml").write_text(sample(), encoding="utf-16")
    done = topo(None, "-i", tmp_path / "wide.xml")
    assert done.stdout == answer(sample()) or "save it as UTF-8" in done.stderr


@pytest.mark.parametrize("xml, cause", [
    ("", "it is empty"),
    ("<html></html>", "write one with"),
    (sample()[:900], "cut short"),
    ('<topology version="3.0"></topology>', "format 3"),
    (re.sub(r' complete_\w+="[^"]*"', "", sample()), "hwloc XML topology"),
    (sample().replace("</object>", '<object type="Misc">' * 200000, 1), "hwloc XML topology"),
], ids=["empty", "other", "short", "newer", "damaged", "bottomless"])
def test_a_file_that_is_no_topology(either_parser, xml, cause):
    assert cause in refusal(xml)


@pytest.mark.parametrize("arguments, cause", [
    ("--near node:7", "no node 7; it has 0-4"),
    ("--near cpu:4", "no CPU 4; it has 0-3"),
    ("--near pci:77:00.0", "no PCI device 0000:77:00.0"),
    ("--near pci:11:00.8", "not a PCI address"),
    ("--near node:-1", "not a node number"),
    ("--near node:4294967296", "not a node number"),
    ("--near gpu:0", "not node:N"),
    ("--near node:0 --merge all", "pix, pxb, phb or sys"),
    ("--block mlx5", "no NIC named 'mlx5'"),
    ("--group []", "group 1 is empty"),
    (f"--allow {'x' * 64}", "longer than 63"),
    ("-i /", "Is a directory"),
    ("-i /dev/zero", "too large"),
    ("stray", "-i FILE"),
])
def test_bad_questions(arguments, cause):
    assert cause in refusal(sample(), *arguments.split())


@pytest.fixture
def stand_in(tmp_path):
    """Runs tack-topo as if on the sample machine, with one verbs device from the stand-in."""
    (tmp_path / "machine.xml").write_text(sample())

    def run(age, *args, **device):
        return answer(None, *args, env={
            **os.environ, "HWLOC_XMLFILE": str(tmp_path / "machine.xml"), "HWLOC_THISSYSTEM": "1",
            "LD_PRELOAD": str(BUILD / f"app/test/topo/libstand-in-{age}.so"),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            **{f"STAND_IN_{key.upper()}": str(value) for key, value in device.items()}})
    return run


def test_dma_paths(stand_in):
    question = ("--dma=pci:a1:00.0", "--merge=phb")
    device = {"name": "mlx5_6", "direct": "0000:a2:00.0"}
    assert stand_in("new", *question, **device).startswith("mlx5_6: data-direct path: ")
    [old] = json.loads(stand_in("old", *question, "--json", **device))
    assert old["path"] == "ordinary" and "needs rdma-core 54" in old["reason"]


def test_verbs_devices_that_hwloc_misses(stand_in, tmp_path):
    assert stand_in("old", "--near=node:1", "--merge=sys", name="rxe0").split()[-1] == "rxe0"
    function = tmp_path / "0000:c0:00.0"
    (function / "net/cx0").mkdir(parents=True)
    for name, value in {"numa_node": "1", "class": "0x020000", "vendor": "0x15b3",
                        "device": "0x1017"}.items():
        (function / name).write_text(value)
    (tmp_path / "device").symlink_to(function)
    assert json.loads(stand_in("old", "--near=node:1", "--json", name="new", folder=tmp_path)) == [
        {"name": "new", "netdev": "cx0", "pci": "0000:c0:00.0", "node": 1, "down": False,
         "primary": None,
         "kinds": ["rdma", "ethernet", "connectx"], "distance": "phb"}]


def test_only_what_libibverbs_lists_is_chosen(stand_in):
    assert stand_in("old", "--near=node:0", "--merge=sys", name="mlx5_6") == "mlx5_6\n"


def test_this_machine():
    assert answer(None).startswith("machine\n")
    assert json.loads(answer(None, "--json"))["nodes"]


@pytest.mark.full
def test_the_guest():
    questions = ["--near cpu:0", "--near node:1", "--near node:1 --kind rdma --merge sys", "--json"]
    seen = run_in_guest({question: f"{PROGRAM} {question}" for question in questions})
    first, second, verbs, report = (seen[question].stdout for question in questions)
    assert (first, second, verbs) == ("0000:41:00.0\n", "0000:81:00.0\n", "rxe0\nrxe1\n")
    assert json.loads(report)["vdev"] == "net_tack0,port=0000:41:00.0,port=0000:81:00.0"
