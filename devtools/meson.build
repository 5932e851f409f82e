# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# cxsim is listed here, since a folder of that name in the build would take the program's place.
# The layers of its library, from the bottom. Each sees the headers of those below it.
cxsim_layers = [
    ['card', files(
            'cxsim/card/cable.c',
            'cxsim/card/cost.c',
            'cxsim/card/cpu_cost.c',
            'cxsim/card/cq.c',
            'cxsim/card/device.c',
            'cxsim/card/faults.c',
            'cxsim/card/notify.c',
            'cxsim/card/order.c',
            'cxsim/card/packet.c',
            'cxsim/card/receive.c',
            'cxsim/card/send.c',
            'cxsim/card/steer.c',
            'cxsim/card/switch.c',
            'cxsim/card/tables.c',
            'cxsim/card/virtual_clock.c',
            'cxsim/card/wqe.c',
    )],
    ['rdma', files(
            'cxsim/rdma/fabric.c',
            'cxsim/rdma/landing.c',
            'cxsim/rdma/pair.c',
            'cxsim/rdma/pass.c',
            'cxsim/rdma/requester.c',
            'cxsim/rdma/responder.c',
            'cxsim/rdma/scatter.c',
            'cxsim/rdma/tags.c',
            'cxsim/rdma/work.c',
    )],
    ['kernel', files(
            'cxsim/kernel/descriptors.c',
            'cxsim/kernel/devx.c',
            'cxsim/kernel/events.c',
            'cxsim/kernel/netdev.c',
            'cxsim/kernel/objects.c',
            'cxsim/kernel/uverbs.c',
            'cxsim/kernel/verbs_device.c',
            'cxsim/kernel/verbs_dmabuf.c',
            'cxsim/kernel/verbs_flow.c',
            'cxsim/kernel/verbs_queue.c',
            'cxsim/kernel/verbs_rdma.c',
    )],
    ['preload', files(
            'cxsim/preload/files.c',
            'cxsim/preload/net.c',
    )],
]
cxsim_includes = [include_directories('cxsim')]
cxsim_libraries = []
foreach layer : cxsim_layers
    # The library is loaded into programs built without sanitizers, so it must not need one.
    cxsim_libraries += static_library('cxsim_' + layer[0], layer[1],
            dependencies: dependency('libibverbs').partial_dependency(compile_args: true),
            gnu_symbol_visibility: 'hidden',
            include_directories: cxsim_includes,
            override_options: ['b_sanitize=none'],
            pic: true)
    cxsim_includes += include_directories('cxsim' / layer[0])
endforeach
libcxsim = shared_module('cxsim', 'cxsim/state.c',
        dependencies: threads,
        gnu_symbol_visibility: 'hidden',
        link_whole: cxsim_libraries,
        override_options: ['b_sanitize=none'])
cxsim = executable('cxsim',
        files(
                'cxsim/launcher/main.c',
                'cxsim/launcher/options.c',
                'cxsim/launcher/topology.c',
                'cxsim/launcher/tree.c',
                'cxsim/state.c',
        ),
        include_directories: include_directories('cxsim'),
        link_depends: libcxsim,
        override_options: ['b_sanitize=none'])

programs += cxsim
programs += executable('connectx-load',
        files('load/main.c', 'load/model.c', 'load/ports.c'),
        dependencies: [cc.find_library('m'), dependency('dl'), tack_driver])
