# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# The link's protocol. It is given no DPDK, so that a program without DPDK can be one end.
tack_link = declare_dependency(
        dependencies: tack_shm,
        include_directories: '.',
        link_with: static_library('tack_link',
                'link_arena.c', 'link_copy.c', 'link_handshake.c', 'link_message.c',
                'link_pages.c', 'link_report.c',
                dependencies: tack_shm,
                gnu_symbol_visibility: 'hidden',
                pic: true))
