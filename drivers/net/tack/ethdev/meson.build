# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

tack_deps += tack_pkt
tack_sources += files(
        'ethdev_caps.c',
        'ethdev_count.c',
        'ethdev_intr.c',
        'ethdev_mbufs.c',
        'ethdev_queues.c',
        'ethdev_rail.c',
        'ethdev_rx.c',
        'ethdev_steer.c',
        'ethdev_tx.c',
        'ethdev_watch.c',
)
