# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

link_sources = files(
        'link_burst_portable.c',
        'link_captured.c',
        'link_cleanup.c',
        'link_draining.c',
        'link_exchange.c',
        'link_export.c',
        'link_files.c',
        'link_freed_pool.c',
        'link_guard.c',
        'link_inbound.c',
        'link_lending.c',
        'link_member.c',
        'link_outbound.c',
        'link_rail.c',
        'link_rx_offloads.c',
        'link_rx_scan.c',
        'link_rx_slow.c',
        'link_session.c',
        'link_state.c',
        'link_stock.c',
        'link_thread.c',
        'link_tx_held.c',
        'link_tx_mixed.c',
        'link_tx_requests.c',
        'link_tx_slow.c',
        'link_tx_withdraw.c',
        'link_watch.c',
)
rail_parts += {'link_rail': {'sources': link_sources, 'deps': tack_link}}

if host_machine.cpu_family().startswith('x86')
    rail_parts += {'link_rail_avx2': {
        'sources': files('link_burst_avx2.c'),
        'deps': tack_link,
        'c_args': ['-mavx2', '-mbmi', '-mbmi2'],
    }}
endif
