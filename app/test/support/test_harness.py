# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""The harness itself."""

from support.harness import Testpmd


def test_a_prompt_is_seen_wherever_an_event_splits_it():
    prompt, event = "testpmd> ", "\nPort 0: link state change event\n"
    for at in range(len(prompt)):
        output = f"Done\n{prompt[:at]}{event}{prompt[at:]}"
        assert [match.end() for match in Testpmd.PROMPT.finditer(output)] == [len(output)]
        assert not Testpmd.PROMPT.search(output[:-1])
