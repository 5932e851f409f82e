# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

ethdev_sources = files(
        'ethdev_budget.c',
        'ethdev_caps.c',
        'ethdev_copies.c',
        'ethdev_count.c',
        'ethdev_intr.c',
        'ethdev_mbufs.c',
        'ethdev_memif.c',
        'ethdev_queues.c',
        'ethdev_rail.c',
        'ethdev_ring.c',
        'ethdev_rx.c',
        'ethdev_steer.c',
        'ethdev_tx.c',
        'ethdev_watch.c',
)
rail_parts += {'ethdev_rail': {'sources': ethdev_sources}}
