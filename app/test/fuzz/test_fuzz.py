# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Builds the libFuzzer harnesses with clang, ASan and UBSan, and runs each from a fixed seed."""

import os
import re
import shutil
import subprocess

import pytest

from support.harness import BUILD, TOP, dpdk_source

FOLDER = BUILD / "fuzz"
RUNS = {"devargs": 10000, "messages": 500, "pkt": 3000, "ring": 500}
INNER = "45000028 00000000 40060000 c0000201 c0000202"


def outer(proto):
    return f"45000000 00000000 40{proto:02x}0000 c0000201 c0000202"


# The harnesses say how they read their input.
SEEDS = {
    "devargs": [
        b"link=a@1,link=/b/c,inline=128,cqe_comp=off,share=auto,lend=1,mac=02:00:00:00:00:01",
        b"nic=auto,merge=pxb,allow=[a,b],block=[c],policy=round-robin,min_inline=0x12",
        b"group=[a,b],group=c,port=p,rxq_node=[0,auto],txq_node=1,steer=handoff,mac=0200.0000.0001",
    ],
    "messages": [
        bytes.fromhex("99 0500 0601 0302 0900 0400"),  # once up: map, unmap, steer, wake, answer
        bytes.fromhex("01 0100 0200 0300 0800"),  # the handshake, step by step
    ],
    "pkt": [
        # No offload, 54 bytes cut at 20 and 40; TCP over IPv4.
        bytes(16) + bytes.fromhex("3600 1414 00 000000") + bytes(12) +
        bytes.fromhex("0800 45000028 00000000 40060000 c0000201 c0000202") + bytes(20),
        # The same inside a GTP-U extension header, ERSPAN, VXLAN-GPE and GENEVE, behind shims.
        *(bytes(16) + bytes.fromhex(f"{len(frame):02x}00 1e28 00 000000") + frame
          for frame in (bytes(12) + bytes.fromhex(front + INNER) + bytes(20) for front in (
              f"8847 00000040 00000140 {outer(17)} 0000086800000000 "
              "34ff000000000001 00000085 01000900",
              f"8864 110000010000 0021 {outer(47)} 300022eb {'00' * 18} 0800",
              f"0800 {outer(17)} 000012b600000000 0c00000100000100",
              f"0800 {outer(17)} 000017c100000000 0100080000000100 00000000"))),
    ],
    "ring": [
        # Lend, receive and free; lend again, overwrite the report, and receive.
        bytes.fromhex("9f02 000a58020100 020a 0600 000a58020100 040100ffffffff 020a"),
        # Inline and hashed, with AVX2, until the Rx pool runs dry.
        bytes.fromhex("7403" + "00463f000000 0246" * 3),
        # Jumbo chains by pointer, across the ring's end, and a withdrawal.
        bytes.fromhex("cd01 0802 0200 000427230002 0202 09 0204"),
        # A ring that drops has no bytes left, so its packets overflow; then they are received.
        bytes.fromhex("b41b 0800 000a58020100 0246"),
        # Exchanged, with a stock and without; then a report is overwritten.
        bytes.fromhex("9d82 000a58020100 020a 000a58020100 040103ffffffff 020a"),
        bytes.fromhex("fdc2 000a58020100 020a 000a58020100 040104ffffffff 020a"),
    ],
}
# A harness that stopped at its first check would pass too, so the seeds must get this far.
MILESTONES = {
    "devargs": ["parse_boolean", "parse_nodes", "settle_rails"],
    "messages": ["link_inbound_map", "link_inbound_unmap", "tack_classifier_import"],
    "pkt": ["tack_classify_tx", "tack_classify_rx", "tack_tx_offload", "parse_mpls", "parse_pppoe",
            "read_erspan", "read_geneve", "read_gtpu", "read_vxlan_gpe"],
    "ring": ["link_rx_allocate_fewer", "link_rx_break", "link_rx_return_loan", "link_rx_take",
             "link_report_find_buffer", "link_take_traded", "overflow"],
}


def succeed(*argv, **options):
    done = subprocess.run(list(map(str, argv)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, errors="replace", timeout=900, **options)
    assert done.returncode == 0, re.sub(r"(?m)^.*COVERED_.*\n", "", done.stdout)[-8000:]
    return done.stdout


@pytest.fixture(scope="module")
def programs():
    if not (shutil.which("clang") and shutil.which("llvm-symbolizer")):
        pytest.skip("needs clang, and llvm-symbolizer to name the functions that were reached")
    if not (FOLDER / "build.ninja").exists():
        succeed("meson", "setup", FOLDER, TOP, "-Dtests=enabled", "-Doptimization=0",
                "-Ddebug=false", "-Db_sanitize=address,undefined", "-Db_lundef=false",
                "-Dc_args=-g1 -fsanitize=fuzzer-no-link -fno-sanitize-recover=all",
                f"-Ddpdk_source={dpdk_source() or ''}", env={**os.environ, "CC": "clang"})
    succeed("ninja", "-C", FOLDER, *(f"app/test/fuzz/fuzz-{name}" for name in RUNS))
    return FOLDER / "app/test/fuzz"


@pytest.mark.parametrize("name", RUNS)
def test_fuzz(programs, tmp_path, name, request):
    for n, seed in enumerate(SEEDS[name]):
        (tmp_path / f"seed{n}").write_bytes(seed)
    runs = RUNS[name] * (10 if request.config.getoption("--full") else 1)
    # What comparisons saw includes addresses, which would make each run take its own course.
    printed = succeed(programs / f"fuzz-{name}", "-seed=1", f"-runs={runs}", "-max_len=300",
                      "-len_control=0", "-use_cmp=0", "-reload=0", "-print_funcs=0",
                      "-print_coverage=1", f"-artifact_prefix={programs}/", tmp_path)
    reached = set(re.findall(r"(?m)^COVERED_FUNC: .* edges: \S+ (\w+)", printed))
    assert set(MILESTONES[name]) - reached == set()
