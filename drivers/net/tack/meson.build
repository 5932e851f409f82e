# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

tack_includes = include_directories('.')

# Each rail's folder adds to these three lists.
tack_objects = []
tack_deps = [
    declare_dependency(include_directories: tack_includes),
    dpdk_driver,
    tack_adapt,
    tack_pkt,
    tack_topo,
    threads,
]
tack_sources = files(
        'rte_pmd_tack.c',
        'tack_absent.c',
        'tack_claim.c',
        'tack_devargs.c',
        'tack_dump.c',
        'tack_ethdev.c',
        'tack_events.c',
        'tack_filter.c',
        'tack_flow.c',
        'tack_flow_parse.c',
        'tack_gate.c',
        'tack_handoff.c',
        'tack_intr.c',
        'tack_logs.c',
        'tack_nodes.c',
        'tack_ops.c',
        'tack_place.c',
        'tack_pool.c',
        'tack_port.c',
        'tack_queue.c',
        'tack_rails.c',
        'tack_rss.c',
        'tack_rx.c',
        'tack_rx_plan.c',
        'tack_stats.c',
        'tack_telemetry.c',
        'tack_tuner.c',
        'tack_tx.c',
        'tack_tx_move.c',
        'tack_tx_plan.c',
)

# Rails, in alphabetical order.
subdir('ethdev')
subdir('shm')
subdir('mlx5')
