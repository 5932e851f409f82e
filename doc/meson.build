# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

install_man('man/tack.7')
if tools
    install_man('man/tack-bench.1', 'man/tack-dump.1', 'man/tack-read-capture.1',
            'man/tack-tap.1', 'man/tack-top.1', 'man/tack-topo.1')
    if dpdk_source != ''
        install_man('man/tack-testpmd.1')
    endif
endif
