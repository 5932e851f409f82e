# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# test_mlx5.py runs it under cxsim, and devtools/check-connectx.sh on a card.
executable('test-mlx5',
        files(
                '../ethdev/rig.c',
                '../ethdev/rig_traffic.c',
                'card.c',
                'changes.c',
                'dmabuf.c',
                'doorbells.c',
                'faults.c',
                'headers.c',
                'holding.c',
                'main.c',
                'memory.c',
                'rings.c',
                'steering.c',
                'stream.c',
                'strides.c',
        ),
        include_directories: '../ethdev',
        dependencies: [
            cmocka,
            tack_driver,
            tack_driver_internal.partial_dependency(compile_args: true, includes: true),
            tack_topo,
            test_frames,
            threads,
        ])

# test_nic_host.py runs it under cxsim.
executable('test-mlx5-host',
        files('../ethdev/rig.c', '../ethdev/rig_traffic.c', 'host.c'),
        include_directories: '../ethdev',
        dependencies: [cmocka, dependency('dl'), dependency('libibverbs'), tack_driver, test_frames])

unit_tests += {
    'mlx5-plan': {
        'sources': files('test_plan.c'),
        'deps': [tack_driver_internal, test_frames],
    },
}
