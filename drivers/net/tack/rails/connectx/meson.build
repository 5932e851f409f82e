# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

connectx_sources = files(
        'cx_changes.c',
        'cx_device.c',
        'cx_drops.c',
        'cx_events.c',
        'cx_failure.c',
        'cx_find.c',
        'cx_flows.c',
        'cx_hashers.c',
        'cx_ladder.c',
        'cx_memory.c',
        'cx_netdev.c',
        'cx_plan.c',
        'cx_queue.c',
        'cx_rail.c',
        'cx_rules.c',
        'cx_rx.c',
        'cx_rx_amend.c',
        'cx_rx_refill.c',
        'cx_rx_strides.c',
        'cx_rxq.c',
        'cx_settings.c',
        'cx_strides.c',
        'cx_tx.c',
        'cx_tx_many.c',
        'cx_tx_send.c',
        'cx_txq.c',
)
rail_parts += {'connectx_rail': {
    'sources': connectx_sources,
    'deps': [dependency('libibverbs'), mlx5_package, tack_shm, tack_topo],
}}
