# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

link_sources = files(
        'shm_borrowed.c',
        'shm_burst_portable.c',
        'shm_departed.c',
        'shm_export.c',
        'shm_files.c',
        'shm_freed_pool.c',
        'shm_inbound.c',
        'shm_lifeline.c',
        'shm_link.c',
        'shm_message.c',
        'shm_outbound.c',
        'shm_rail.c',
        'shm_remains.c',
        'shm_rx_slow.c',
        'shm_rx_survey.c',
        'shm_session.c',
        'shm_tx_held.c',
        'shm_tx_mixed.c',
        'shm_tx_slow.c',
        'shm_tx_spare.c',
        'shm_unread.c',
        'shm_warm.c',
        'shm_watch.c',
)
rail_parts += {'link_rail': {'sources': link_sources, 'deps': tack_shm}}

if host_machine.cpu_family().startswith('x86')
    rail_parts += {'link_rail_avx2': {
        'sources': files('shm_burst_avx2.c'),
        'deps': tack_shm,
        'c_args': ['-mavx2', '-mbmi', '-mbmi2'],
    }}
endif
