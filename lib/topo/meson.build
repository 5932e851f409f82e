# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# A build with only the link reads no topology, but still parses merge= and policy=.
topo_deps = [tack_text]
topo_sources = files('text.c')
if not link_only
    topo_deps += [
        dependency('dl'),
        dependency('hwloc', version: ['>= 2.5', '< 3']),
        dependency('libibverbs'),
    ]
    topo_sources += files(
            'describe.c',
            'devices.c',
            'distance.c',
            'dma.c',
            'host.c',
            'multi_pf.c',
            'nodes.c',
            'select.c',
            'topo.c',
            'tree.c',
    )
endif
topo_lib = static_library('tack_topo', topo_sources,
        dependencies: topo_deps,
        gnu_symbol_visibility: 'hidden',
        pic: true)

tack_topo = declare_dependency(
        dependencies: topo_deps,
        include_directories: '.',
        link_with: topo_lib)
