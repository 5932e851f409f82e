# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The address that an lcore watches while it saves power."""

import errno

from shm.member import Stage
from support.harness import wait_for


def sleeps(end, *before):
    return end.do(*before).ask("sleepy")["result"] == 1


def test_an_lcore_may_sleep_until_its_next_packet():
    with Stage() as stage:
        end = stage.join()
        assert sleeps(end, "stop", "monitor") and not sleeps(end, "start")
        assert sleeps(end, "monitor")
        peer = stage.join()
        end.wait_until("up", 1)
        assert not sleeps(end)
        for _ in range(2):
            peer.send_to(end)
            assert sleeps(end, "monitor")
            peer.do("send")
            assert not sleeps(end) and not sleeps(end, "monitor")
            assert sleeps(end, "keep", "monitor")
        peer.kill()
        wait_for(lambda: not end.mappings("tack-rings"), "the rings to go")
        assert not sleeps(end)


def test_two_senders_have_no_one_address():
    with Stage() as stage:
        end = stage.join()
        stage.join(queues=2).send_to(end)
        assert end.ask("monitor")["result"] == -errno.ENOTSUP
