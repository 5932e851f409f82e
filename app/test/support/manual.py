# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
"""Takes commands from the README and the guides, so that tests run what users read."""

import re

from support.harness import TOP


def block(page, word):
    """The page's one fenced block that holds the word."""
    blocks = re.findall(r"(?s)```\w*\n(.*?)```", (TOP / page).read_text())
    (found,) = [text for text in blocks if word in text]
    return found


def commands(page, word):
    """That block's commands, each with its continuation lines."""
    return re.split(r"(?<!\\)\n", block(page, word).strip())


def typed(page, word):
    """What that block shows being typed at testpmd's prompt."""
    return re.findall(r"(?m)^testpmd> (.*)", block(page, word))
