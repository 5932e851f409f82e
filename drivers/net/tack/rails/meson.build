# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Each rail is compiled apart, and sees only this folder, its own and the libraries that it names.
rail_deps = [
    declare_dependency(include_directories: '.'),
    dpdk_driver,
    tack_adapt,
    tack_pkt,
    threads,
]

# name -> {'sources', and optionally 'deps' and 'c_args'}. Each rail's folder adds its own.
rail_parts = {
    'rails': {'sources': files(
            'absent.c',
            'ethtool.c',
            'logs.c',
            'memory.c',
            'pool.c',
            'trace.c',
            'tuner.c',
            'tuner_cohort.c',
            'tuner_findings.c',
            'tuner_lead.c',
            'tuner_orders.c',
            'tuner_team.c',
    )},
}
subdir('link')
if not link_only
    subdir('connectx')
    subdir('ethdev')
endif

tack_objects = []
rail_objects = {}
rail_libraries = []
foreach name, part : rail_parts
    rail_libraries += part.get('deps', [])
    objects = static_library('tack_' + name, part['sources'],
            c_args: [tack_c_args, part.get('c_args', [])],
            dependencies: [rail_deps, part.get('deps', [])],
            gnu_symbol_visibility: 'hidden',
            pic: true).extract_all_objects(recursive: false)
    rail_objects += {name: objects}
    tack_objects += objects
endforeach
