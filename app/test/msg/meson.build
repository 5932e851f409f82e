# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

unit_tests += {
    'msg-alone': {'sources': files('test_alone.c'), 'deps': [tack_msg, threads]},
    'msg-fabrics': {'sources': files('test_fabrics.c'), 'deps': tack_msg_internal},
    'msg-local': {'sources': files('test_local.c'), 'deps': tack_msg_internal},
    'msg-match': {'sources': files('test_match.c'), 'deps': tack_msg_internal},
    'msg-order': {'sources': files('test_order.c'), 'deps': tack_msg},
    'msg-watcher': {'sources': files('test_watcher.c'), 'deps': tack_msg_internal},
}

# test_msg.py runs these.
executable('msg-suite',
        files(
            'card_helpers.c',
            'helpers.c',
            'suite.c',
            'suite_cache.c',
            'suite_card_atomics.c',
            'suite_card_tags.c',
            'suite_card_waits.c',
            'suite_claims.c',
            'suite_collectives.c',
            'suite_copies.c',
            'suite_costs.c',
            'suite_deaths.c',
            'suite_dmabuf.c',
            'suite_guards.c',
            'suite_inlining.c',
            'suite_limits.c',
            'suite_mixed.c',
            'suite_parity.c',
            'suite_process.c',
            'suite_queues.c',
            'suite_remote.c',
            'suite_shortage.c',
            'suite_tags.c',
        ),
        link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=ibv_is_fork_initialized',
        dependencies: tack_msg_internal)
# test_msg_store.py runs these.
executable('msg-store-property', 'store_property.c', 'unmapped.c', dependencies: tack_msg_internal)
executable('msg-store-packed', 'packed_tables.c', 'store_property.c', 'unmapped.c',
        dependencies: tack_msg_internal)
executable('msg-store-cut', 'store_cut.c', 'unmapped.c', dependencies: tack_msg_internal)

executable('msg-kills', 'kills.c', dependencies: [tack_msg, threads])

msg_test_mpi = dependency('ompi-c', include_type: 'system', required: false)
if msg_test_mpi.found()
    executable('msg-agree-mpi', 'agree_mpi.c', dependencies: [msg_test_mpi, tack_msg])
endif
