# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# test_ethdev.py runs it, once for each kind of rail.
executable('test-ethdev',
        files(
            'filters.c',
            'flow.c',
            'link.c',
            'lro.c',
            'main.c',
            'offloads.c',
            'queues.c',
            'rig.c',
            'rig_traffic.c',
            'rss.c',
            'traffic.c',
            'tunnels.c',
        ),
        dependencies: [
            cmocka,
            dependency('libpcap'),
            test_frames,
            cc.find_library('rte_net_ring', dirs: libdpdk.get_variable('libdir')),
        ])

# For test_memory.py.
executable('test-memory', files('memory.c', 'rig.c', 'rig_traffic.c'),
        dependencies: [cmocka, test_frames])
