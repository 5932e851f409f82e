# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

topo_deps = [
    dependency('dl'),
    dependency('hwloc', version: ['>= 2.5', '< 3']),
    dependency('libibverbs'),
]
topo_lib = static_library('tack_topo',
        files(
            'describe.c',
            'devices.c',
            'distance.c',
            'dma.c',
            'host.c',
            'nodes.c',
            'select.c',
            'source.c',
            'text.c',
            'topo.c',
        ),
        dependencies: topo_deps,
        gnu_symbol_visibility: 'hidden',
        pic: true)

tack_topo = declare_dependency(
        dependencies: topo_deps,
        include_directories: '.',
        link_with: topo_lib)
