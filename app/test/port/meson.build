# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

port_rig = declare_dependency(
        link_with: static_library('port-rig', 'rig.c', dependencies: [cmocka, tack_deps]),
        dependencies: tack_driver_internal)

net_ring = cc.find_library('rte_net_ring', dirs: libdpdk.get_variable('libdir'))

executable('random-control', 'random_control.c', dependencies: [net_ring, cmocka, port_rig])
executable('secondary', 'secondary.c', dependencies: tack_driver)
executable('two-nodes', 'two_nodes.c', dependencies: tack_driver_internal)

unit_tests += {
    'churn': {'sources': files('test_churn.c'), 'deps': port_rig},
    'crossings': {'sources': files('test_crossings.c'), 'deps': port_rig},
    'devargs': {'sources': files('test_devargs.c'), 'deps': tack_driver_internal},
    'handoff': {'sources': files('test_handoff.c'), 'deps': port_rig},
    'handoff-fenced': {
        'sources': files('test_handoff.c'),
        'deps': port_rig,
        'args': ['--no-membarrier'],
    },
    'local': {'sources': files('test_local.c'), 'deps': port_rig},
    'pairing': {'sources': files('test_pairing.c'), 'deps': [net_ring, port_rig]},
    'placement': {'sources': files('test_placement.c'), 'deps': port_rig},
    'port': {'sources': files('test_port.c'), 'deps': port_rig},
    'promises': {'sources': files('test_promises.c'), 'deps': port_rig},
    'relay': {'sources': files('test_relay.c'), 'deps': port_rig},
    'rules': {'sources': files('test_rules.c'), 'deps': port_rig},
}
