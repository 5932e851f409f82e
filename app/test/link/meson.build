# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

failing_calls = []
foreach call : ['aligned_alloc', 'calloc', 'malloc', 'sendmsg']
    failing_calls += '-Wl,--wrap=' + call
endforeach

# For test_exchange.py.
executable('arena-census', 'arena_census.c', 'census.c', dependencies: tack_link)

unit_tests += {
    'link-arena': {'sources': files('test_arena.c', 'census.c'), 'deps': tack_link},
    'link-library': {
        'sources': files('test_library.c'),
        'deps': [tack_adapt, tack_link, tack_link_end],
    },
    'link-endings': {
        'sources': files('test_endings.c'),
        'deps': [port_rig, declare_dependency(link_args: failing_calls)],
    },
    'link-exchange': {'sources': files('test_exchange.c', 'census.c'), 'deps': port_rig},
    # It is given neither DPDK's headers nor its libraries.
    'link-plain-end': {
        'sources': files('test_plain_end.c'),
        'deps': tack_link,
        'args': [link_end, meson.project_build_root() / 'drivers'],
    },
    'link-reports': {'sources': files('test_reports.c'), 'deps': port_rig},
}
