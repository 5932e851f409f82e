# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

tack_pkt_sources = files(
        'checksum.c',
        'classify.c',
        'datagram.c',
        'key.c',
        'match.c',
        'offload.c',
        'parse.c',
        'ptype.c',
        'request.c',
        'rules.c',
        'run.c',
        'search.c',
        'steering.c',
        'toeplitz.c',
        'toeplitz_x86.c',
        'tunnel.c',
)

tack_pkt = declare_dependency(
        include_directories: include_directories('.'),
        dependencies: [dpdk, tack_shm],
        link_with: static_library('tack_pkt', tack_pkt_sources,
                dependencies: [dpdk, tack_shm],
                gnu_symbol_visibility: 'hidden',
                pic: true))
