# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

topo_sample = custom_target('sample.xml',
        output: 'sample.xml',
        command: [find_program('/usr/bin/python3', 'python3'), files('machines.py')],
        capture: true,
        build_by_default: true)

# Both take the real library's name at run time.
topo_stand_ins = []
foreach age, flags : {'new': [], 'old': ['-DOLD']}
    topo_stand_ins += shared_module('stand-in-' + age, 'stand_in.c',
            c_args: flags,
            link_args: '-Wl,-soname,libmlx5.so.1',
            override_options: 'b_sanitize=none')
endforeach

unit_tests += {
    'port-rail': {
        'sources': files('fake_nic.c', 'test_port_rail.c'),
        'deps': tack_driver_internal,
    },
    'topo': {
        'sources': files('test_topo.c'),
        'deps': topo_xml,
        'args': [topo_sample, topo_stand_ins],
    },
}

# For test_port_rail.py.
executable('test-port-devices',
        files(
            'devices/devices.c',
            'devices/main.c',
            'devices/memif.c',
            'devices/mlx5.c',
            'devices/ring.c',
            'devices/virtio.c',
        ),
        dependencies: [cmocka, dpdk_driver])
