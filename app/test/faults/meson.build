# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# test_faults.py runs it, once for each end of a link.
link_end = executable('link-end',
        files('commands.c', 'main.c', 'packet.c', 'ports.c', 'traffic.c'),
        dependencies: libdpdk)
