# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

tack_includes = include_directories('.')

subdir('rails')

tack_deps = [declare_dependency(include_directories: tack_includes), rail_deps, rail_libraries, tack_topo]
tack_devargs_source = files(
    'tack_devarg_values.c',
    'tack_devargs.c',
    'tack_kinds.c',
    'tack_mlx5_keys.c',
)
tack_sources = tack_devargs_source + files(
        'report/crossings.c',
        'report/devargs.c',
        'report/dump.c',
        'report/rte_pmd_tack.c',
        'report/telemetry.c',
        'report/tuning.c',
        'report/why.c',
        'steer/edit.c',
        'steer/filter.c',
        'steer/flow.c',
        'steer/flow_actions.c',
        'steer/flow_dump.c',
        'steer/flow_items.c',
        'steer/flow_pattern.c',
        'steer/flow_refuse.c',
        'steer/rss.c',
        'tack_alloc.c',
        'tack_card.c',
        'tack_claim.c',
        'tack_control.c',
        'tack_create.c',
        'tack_dmabuf.c',
        'tack_events.c',
        'tack_gate.c',
        'tack_handoff.c',
        'tack_hits.c',
        'tack_inline.c',
        'tack_intr.c',
        'tack_local.c',
        'tack_lock.c',
        'tack_node.c',
        'tack_notify.c',
        'tack_ops.c',
        'tack_order.c',
        'tack_pairing.c',
        'tack_queue_ops.c',
        'tack_rails.c',
        'tack_relay.c',
        'tack_rx.c',
        'tack_rx_plan.c',
        'tack_secondary.c',
        'tack_stats.c',
        'tack_steer.c',
        'tack_strays.c',
        'tack_tx.c',
        'tack_tx_move.c',
        'tack_tx_plan.c',
        'tack_vdev.c',
)
if not link_only
    tack_sources += files('tack_topology.c')
endif

# The parts that this build has.
tack_with = ['-DTACK_WITH_LINK=1']
foreach part : ['CONNECTX', 'ETHDEV', 'TOPOLOGY']
    tack_with += '-DTACK_WITH_@0@=@1@'.format(part, link_only ? 0 : 1)
endforeach
