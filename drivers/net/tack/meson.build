# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

tack_includes = include_directories('.')

subdir('rails')

tack_deps = [declare_dependency(include_directories: tack_includes), rail_deps, rail_libraries, tack_topo]
tack_devargs_source = files('tack_devargs.c', 'tack_kinds.c')
tack_sources = tack_devargs_source + files(
        'report/dump.c',
        'report/rte_pmd_tack.c',
        'report/telemetry.c',
        'steer/filter.c',
        'steer/flow.c',
        'steer/flow_parse.c',
        'steer/rss.c',
        'tack_claim.c',
        'tack_ethdev.c',
        'tack_events.c',
        'tack_gate.c',
        'tack_handoff.c',
        'tack_intr.c',
        'tack_nodes.c',
        'tack_ops.c',
        'tack_place.c',
        'tack_port.c',
        'tack_queue.c',
        'tack_rails.c',
        'tack_rx.c',
        'tack_rx_plan.c',
        'tack_stats.c',
        'tack_tx.c',
        'tack_tx_move.c',
        'tack_tx_plan.c',
)
