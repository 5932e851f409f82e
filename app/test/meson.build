# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Each folder adds its cmocka programs: name -> {'sources', 'deps', and optionally 'args'}.
# A program runs one group, since TAP allows one plan.
unit_tests = {}

# Folders, in alphabetical order.
subdir('port')
subdir('faults')
subdir('link') # after faults and port, for their programs
subdir('shm')
subdir('adapt')
subdir('msg')
subdir('fabric') # after msg, for Open MPI
subdir('topo')
subdir('bench')
subdir('cxsim')
subdir('fuzz')
subdir('pkt')
subdir('mlx5')
subdir('ethdev') # after pkt, for its frames

foreach name, unit : unit_tests
    program = executable('test-' + name, unit['sources'], dependencies: [cmocka, unit['deps']])
    test(name, program,
            args: unit.get('args', []),
            env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
            protocol: 'tap',
            is_parallel: false,
            timeout: 300)
endforeach
