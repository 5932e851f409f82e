# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# A parent project that wants only the driver need not have these two.
msg_isal = dependency('libisal', required: standalone or tools)
msg_pmix = dependency('pmix', include_type: 'system', required: standalone or tools)
if not msg_isal.found() or not msg_pmix.found()
    subdir_done()
endif

msg_packages = [
    dependency('hwloc'),
    dependency('libibverbs'),
    mlx5_package,
    msg_isal,
    msg_pmix,
]
msg_parts = [tack_adapt, tack_shm, tack_topo]
# Wide loads of fields that were stored one by one stall; see copy_completion().
msg_c_args = cc.get_supported_arguments('-fno-tree-slp-vectorize')
msg_version_script = files('version.map')

# Each part has only the folders below it on its include path.
msg_base = include_directories('include', 'base')
msg_transport = [msg_base, include_directories('transport')]
msg_engine = [msg_transport, include_directories('engine')]
msg_store = [msg_engine, include_directories('store')]
msg_layers = {
    'base': [msg_base, files(
        'base/boundary.c',
        'base/match.c',
        'base/options.c',
        'base/os.c',
        'base/reserve.c',
        'base/unexpected.c',
        'base/watcher.c',
        'base/wireup.c',
        'base/wireup_pmix.c',
    )],
    'shm': [msg_transport, files(
        'transport/shm/shm.c',
        'transport/shm/shm_choice.c',
        'transport/shm/shm_copy.c',
        'transport/shm/shm_home.c',
        'transport/shm/shm_peer.c',
        'transport/shm/shm_relay.c',
    )],
    'verbs': [msg_transport, files(
        'transport/verbs/verbs.c',
        'transport/verbs/verbs_cache.c',
        'transport/verbs/verbs_calls.c',
        'transport/verbs/verbs_chain.c',
        'transport/verbs/verbs_choice.c',
        'transport/verbs/verbs_connect.c',
        'transport/verbs/verbs_dmabuf.c',
        'transport/verbs/verbs_fork.c',
        'transport/verbs/verbs_mlx5.c',
        'transport/verbs/verbs_nics.c',
        'transport/verbs/verbs_pager.c',
        'transport/verbs/verbs_porter.c',
        'transport/verbs/verbs_receive.c',
        'transport/verbs/verbs_regions.c',
        'transport/verbs/verbs_send.c',
        'transport/verbs/verbs_tag_wire.c',
        'transport/verbs/verbs_tags.c',
        'transport/verbs/verbs_transfer.c',
        'transport/verbs/verbs_tunnel.c',
        'transport/verbs/verbs_work.c',
    )],
    'mixed': [msg_transport, files('transport/mixed/mixed.c')],
    'engine': [msg_engine, files(
        'engine/card_tags.c',
        'engine/card_waits.c',
        'engine/collective.c',
        'engine/combine.c',
        'engine/complete.c',
        'engine/credits.c',
        'engine/dispatch.c',
        'engine/engine.c',
        'engine/group.c',
        'engine/peer.c',
        'engine/poll_shm.c',
        'engine/queue.c',
        'engine/receive.c',
        'engine/remote.c',
        'engine/rendezvous.c',
        'engine/roster.c',
        'engine/shortage.c',
        'engine/tagged.c',
    )],
    'store': [msg_store, files(
        'store/code.c',
        'store/lock.c',
        'store/member_list.c',
        'store/membership.c',
        'store/runner.c',
        'store/slice.c',
        'store/stripe.c',
    )],
    'caller': [msg_store, files(
        'caller/alone.c',
        'caller/caller.c',
        'caller/cancel.c',
        'caller/check.c',
        'caller/context.c',
        'caller/fork.c',
        'caller/pins.c',
        'caller/pool.c',
        'caller/queues.c',
        'caller/stores.c',
        'caller/windows.c',
    )],
}
msg_objects = []
foreach name, layer : msg_layers
    msg_objects += static_library('tack_msg_' + name, layer[1],
            build_by_default: false,
            c_args: msg_c_args,
            dependencies: [msg_packages, msg_parts, threads],
            gnu_symbol_visibility: 'hidden',
            implicit_include_directories: false,
            include_directories: layer[0],
            pic: true).extract_all_objects(recursive: false)
endforeach

# One archive, since the engine and the transports refer to each other.
msg_private = static_library('tack_msg_private',
        build_by_default: standalone or tools,
        objects: msg_objects,
        pic: true)

msg_shared = shared_library('tack_msg',
        build_by_default: standalone or tools,
        dependencies: [msg_packages, msg_parts, threads],
        install: standalone,
        link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'version.map',
        link_depends: msg_version_script,
        link_whole: msg_private,
        version: '1.0.0')

msg_whole_parts = []
foreach part : msg_parts
    msg_whole_parts += part.as_link_whole()
endforeach
msg_archive = static_library('tack_msg',
        custom_target(command: seal_archive,
                input: static_library('tack_msg_whole',
                        build_by_default: false,
                        dependencies: msg_whole_parts,
                        link_whole: msg_private),
                output: 'tack_msg.o'),
        build_by_default: standalone or tools,
        install: standalone,
        pic: true)
meson.override_dependency('tack-msg', declare_dependency(
        dependencies: [cc.find_library('m'), dependency('dl'), msg_packages, threads],
        include_directories: 'include',
        link_with: msg_archive))

if standalone
    install_headers('include/tack_msg.h')
    pkgconfig.generate(
            name: 'tack-msg',
            description: 'Tag matching, remote memory, collectives and parity over shared memory or verbs',
            libraries: ['-L${libdir}', '-ltack_msg'],
            libraries_private: ['-lm', '-pthread'],
            requires_private: ['hwloc', 'libibverbs', 'libisal', 'libmlx5', 'pmix'])
endif

# What users get: the shared library and the public header.
tack_msg = declare_dependency(include_directories: 'include', link_with: msg_shared)

# For tests, which reach inside.
tack_msg_internal = declare_dependency(
        dependencies: [msg_packages, msg_parts, threads],
        include_directories: msg_store,
        link_with: msg_private)
