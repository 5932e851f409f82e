# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# cxsim is listed here, since a folder of that name in the build would take the program's place.
# Its library is loaded into programs built without sanitizers, so it must not need one.
libcxsim = shared_module('cxsim',
        files(
                'cxsim/cable.c',
                'cxsim/cost.c',
                'cxsim/cpu_cost.c',
                'cxsim/cq.c',
                'cxsim/descriptors.c',
                'cxsim/device.c',
                'cxsim/events.c',
                'cxsim/netdev.c',
                'cxsim/notify.c',
                'cxsim/objects.c',
                'cxsim/packet.c',
                'cxsim/preload_files.c',
                'cxsim/preload_net.c',
                'cxsim/receive.c',
                'cxsim/send.c',
                'cxsim/state.c',
                'cxsim/steer.c',
                'cxsim/switch.c',
                'cxsim/uverbs.c',
                'cxsim/verbs_device.c',
                'cxsim/verbs_flow.c',
                'cxsim/verbs_queue.c',
                'cxsim/wqe.c',
        ),
        dependencies: [
            dependency('libibverbs').partial_dependency(compile_args: true),
            threads,
        ],
        gnu_symbol_visibility: 'hidden',
        override_options: ['b_sanitize=none'])
cxsim = executable('cxsim',
        files(
                'cxsim/main.c',
                'cxsim/options.c',
                'cxsim/state.c',
                'cxsim/topology.c',
                'cxsim/tree.c',
        ),
        link_depends: libcxsim,
        override_options: ['b_sanitize=none'])

programs += cxsim
programs += executable('connectx-load', 'connectx-load.c', dependencies: tack_driver)
