# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

unit_tests += {'shm-channel': {'sources': files('test_channel.c'), 'deps': [tack_shm]}}
unit_tests += {'shm-delivery': {'sources': files('test_delivery.c'), 'deps': port_rig}}

# member.py runs it.
executable('link-member', 'member.c', dependencies: [dpdk, dpdk_bus_vdev])
