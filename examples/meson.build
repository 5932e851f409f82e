# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

foreach name : ['allreduce', 'parity', 'remote_memory', 'tagmatch']
    programs += executable('tack-' + name.replace('_', '-'), name + '.c',
            dependencies: tack_msg)
endforeach

foreach name : ['adapt', 'chain', 'dmabuf', 'fwd', 'numa']
    programs += executable('tack-' + name, name + '.c', dependencies: tack_driver)
endforeach

programs += executable('tack-echo', 'echo.c', dependencies: tack_link_end)
