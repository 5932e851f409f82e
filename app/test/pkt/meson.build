# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

test_frames = declare_dependency(
        include_directories: include_directories('.'),
        dependencies: dpdk,
        link_with: static_library('test_frames', 'frames.c', dependencies: [cmocka, dpdk]))

foreach part : ['classify', 'offload', 'ptype', 'rules', 'sums']
    unit_tests += {
        'pkt-' + part: {
            'sources': files('test_' + part + '.c', 'units.c') +
                       (part == 'classify' ? files('reference.c') : []),
            'deps': [tack_pkt, test_frames, threads],
        },
    }
endforeach
