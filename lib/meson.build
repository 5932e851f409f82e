# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors
subdir('adapt')
subdir('shm')
subdir('pkt') # needs shm
subdir('text')
subdir('link') # needs adapt, shm and text
subdir('topo') # needs text
if not link_only
    subdir('msg') # needs adapt, shm and topo
    subdir('fabric') # needs msg
endif
