# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The controller, live in stock testpmd.

On a loopback link one lcore is both ends, so the best setting depends on no placement of cores:
a jumbo frame is copied once if it goes by pointer, and twice if it goes inline.
"""

import pytest

from support.harness import Testpmd, wait_for

JUMBO = ("--mbuf-size=9344", "--max-pkt-len=9018", "--txpkts=9000", "--total-num-mbufs=8192")


def pointer_share(testpmd, packets, *commands):
    """Of the next so many packets; the commands are repeated until they have gone."""
    def sent():
        xstats = testpmd.xstats(0)
        return xstats["tx_pointer_packets"], xstats["tx_inline_packets"]

    def progress():
        testpmd.run(*commands)
        since = [now - then for now, then in zip(sent(), before)]
        return since if sum(since) >= packets else None

    before = sent()
    pointers, inlined = wait_for(progress, f"{packets} packets")
    return pointers / (pointers + inlined)


def flood(testpmd, is_expected):
    testpmd.run("set fwd io", "set burst 32", "start tx_first 2")
    wait_for(lambda: is_expected(pointer_share(testpmd, 50000)), "the setting for a flood")
    testpmd.run("stop")


def test_setting_follows_the_workload(tmp_path):
    with Testpmd(tmp_path, "net_tack0", args=JUMBO) as testpmd:
        for _ in range(2):
            flood(testpmd, lambda share: share > 0.85)
            testpmd.run("set fwd rxonly", "set burst 4")
            wait_for(lambda: pointer_share(testpmd, 40, "start tx_first", "stop") == 0,
                     "the setting for a trickle")
        testpmd.quit()


@pytest.mark.parametrize("devargs", ["inline=always", "share=0"])
def test_no_trial_goes_against_the_user(tmp_path, devargs):
    with Testpmd(tmp_path, f"net_tack0,{devargs}", args=JUMBO) as testpmd:
        flood(testpmd, lambda share: True)
        assert testpmd.xstats(0)["tx_pointer_packets"] == 0
