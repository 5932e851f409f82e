# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""People search the troubleshooting page for the words that they saw, so those must be real."""

import re

from support.harness import TOP

OTHERS = ("EAL: ", "Is another primary", "Bad arguments", "tack-top: ", "testpmd: ")


def test_quoted_messages_are_in_the_driver():
    source = "".join(path.read_text() for folder in ("drivers", "lib/link", "lib/shm")
                     for path in (TOP / folder).rglob("*.c"))
    source = re.sub(r'"\s*\n\s*"', "", source)
    # The stretches of fixed text in the format strings.
    runs = [run.strip() for text in re.findall(r'"((?:[^"\\\n]|\\.)*)"', source)
            for run in re.split(r"%[-#.*\d]*[a-z]+", text) if run.count(" ") >= 3]
    quoted = re.findall(r"(?m)^\| `([^`]* [^`]*)`", (TOP / "doc/troubleshooting.md").read_text())
    ours = [text for text in quoted if not text.startswith(OTHERS)]
    assert len(ours) > 20
    assert [text for text in ours if not any(run in text or text in run for run in runs)] == []
