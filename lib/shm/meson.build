# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

shm_library = static_library('tack_shm',
        'admit.c', 'error.c', 'fork.c', 'join.c', 'lifeline.c', 'meeting.c', 'region.c', 'seat.c',
        'socket.c',
        gnu_symbol_visibility: 'hidden',
        pic: true)
tack_shm = declare_dependency(include_directories: '.', link_with: shm_library)
