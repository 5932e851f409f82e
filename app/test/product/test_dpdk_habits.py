# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""DPDK's examples for secondary processes and for timestamps, unmodified, between two links."""

import base64
import re
import signal

import pytest
from scapy.utils import wrpcap

from product.test_applications import (CPUS, FRAMES, Outside, by_flow, dpdk_example, links, running,
                                       traffic)
from support.captures import frames_in
from support.guest import run_in_guest
from support.harness import BUILD, DRIVER, unique

pytestmark = pytest.mark.full

SYMMETRIC = """
export LD_LIBRARY_PATH={build}/drivers
cd "$(mktemp -d)"
await() {{ until grep -q "$2" "$1"; do sleep 0.2; kill -0 $! || {{ cat "$1"; exit 1; }}; done; }}
eal="--no-pci -d {driver}"
lend=lend=1,inline=never
mkfifo typed
stdbuf -o0 dpdk-testpmd -l 0,1 $eal --file-prefix=outside --no-huge -m 128 \\
    --vdev net_tack0,link=left,$lend --vdev net_pcap0,rx_pcap={source},tx_pcap=left.pcap \\
    --vdev net_tack1,link=right --vdev net_pcap1,rx_pcap={source},tx_pcap=right.pcap \\
    -- -i --total-num-mbufs=8192 --no-numa --no-flush-rx --no-mlockall <typed >outside 2>&1 &
exec 3>typed
await outside 'testpmd>'
stdbuf -o0 {program} -l 0 $eal --vdev net_tack0,link=left,$lend --vdev net_tack1,link=right \\
    -- -p 3 --num-procs=2 --proc-id=0 >primary 2>&1 & primary=$!
await primary 'using queue'
for log in killed secondary; do
    stdbuf -o0 {program} -l 1 $eal --proc-type=secondary \\
        -- -p 3 --num-procs=2 --proc-id=1 >$log 2>&1 & secondary=$!
    await $log 'using queue'
    [ $log = secondary ] || {{ kill -KILL $secondary; wait $secondary; }}
done
printf 'set fwd io retry\\nset burst tx delay 100 retry 1000000\\nstart\\n' >&3
for _ in $(seq 600); do
    [ "$(cat left.pcap right.pcap | wc -c)" -lt $((2 * $(wc -c <{source}))) ] || break
    sleep 0.1
done
kill -INT $secondary; wait $secondary
kill -INT $primary; wait $primary
echo quit >&3; wait
cat primary secondary >&2
base64 -w0 left.pcap; echo; base64 -w0 right.pcap
"""


def test_symmetric_mp_forwards_every_packet_in_a_primary_and_a_secondary(tmp_path):
    """The secondary takes over from one that was killed."""
    frames, source = traffic(0), tmp_path / "in.pcap"
    wrpcap(str(source), frames, linktype=1)
    script = SYMMETRIC.format(build=BUILD, driver=DRIVER, source=source,
                              program=dpdk_example("multi_process/symmetric_mp"))
    done = run_in_guest({"all": script}, timeout=900, GUEST_HUGEPAGES=160)["all"]
    counts = re.findall(r"Port \d: RX - (\d+), TX - (\d+), Drop - (\d+)", done.stderr)
    assert len(counts) == 4, done.stdout + done.stderr
    assert all(int(received) > 0 and dropped == "0" for received, _, dropped in counts), counts
    left, right = done.stdout.split()
    for text in left, right:
        source.write_bytes(base64.b64decode(text))
        assert by_flow(frames_in(source)) == by_flow(frames)


def test_rxtx_callbacks_reads_timestamps_and_the_clock(testpmd, tmp_path):
    ends, inputs = links(2), [traffic(0), traffic(1)]
    outside = Outside(testpmd, tmp_path, ends, inputs)
    with running(tmp_path / "log", dpdk_example("rxtx_callbacks"), "-l", CPUS[0], "--no-pci",
                 "--no-huge", "-m", 256, "--no-shconf", f"--file-prefix={unique('stamps')}",
                 "-d", DRIVER, *(f"--vdev=net_tack{n},{end}" for n, end in enumerate(ends)),
                 "--", "-t", ending=signal.SIGTERM) as expect:
        expect("HW Freq")
        expect("forwarding packets")
        assert outside.exchange([FRAMES, FRAMES]) == inputs[::-1]
