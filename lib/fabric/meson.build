# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

fabric_package = dependency('libfabric', version: '>= 1.17', include_type: 'system', required: false)
if not fabric_package.found() or not is_variable('tack_msg')
    subdir_done()
endif

# libfabric loads each lib*-fi.so in this folder, or in $FI_PROVIDER_PATH.
tack_fi = shared_module('tack-fi',
        files(
            'arithmetic.c',
            'atomics.c',
            'counter.c',
            'domain.c',
            'endpoint.c',
            'events.c',
            'info.c',
            'messages.c',
            'pending.c',
            'progress.c',
            'queue.c',
            'region.c',
            'report.c',
            'request.c',
            'rma.c',
            'target.c',
            'vector.c',
        ),
        build_by_default: standalone or tools,
        c_args: msg_c_args,
        dependencies: [fabric_package, tack_msg, threads],
        gnu_symbol_visibility: 'hidden',
        install: standalone,
        install_dir: get_option('libdir') / 'libfabric')
