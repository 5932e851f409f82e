# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# A parent project that wants only the driver need not have these two.
msg_isal = dependency('libisal', required: standalone or tools)
msg_pmix = dependency('pmix', include_type: 'system', required: standalone or tools)
if not msg_isal.found() or not msg_pmix.found()
    subdir_done()
endif

msg_packages = [dependency('hwloc'), dependency('libibverbs'), msg_isal, msg_pmix]
msg_parts = [tack_adapt, tack_shm, tack_topo]
# Wide loads of fields that were stored one by one stall; see copy_completion().
msg_c_args = cc.get_supported_arguments('-fno-tree-slp-vectorize')
msg_version_script = files('version.map')

msg_private = static_library('tack_msg_private',
        files(
            'book.c',
            'boundary.c',
            'caller.c',
            'cancel.c',
            'check.c',
            'clerk.c',
            'code.c',
            'collective.c',
            'combine.c',
            'context.c',
            'engine.c',
            'fork.c',
            'lock.c',
            'group.c',
            'late.c',
            'match.c',
            'options.c',
            'os.c',
            'pager.c',
            'peer.c',
            'queue.c',
            'receive.c',
            'remote.c',
            'rendezvous.c',
            'roster.c',
            'reserve.c',
            'shm.c',
            'shm_copy.c',
            'slice.c',
            'store.c',
            'stripe.c',
            'tagged.c',
            'unexpected.c',
            'verbs.c',
            'verbs_choice.c',
            'verbs_connect.c',
            'verbs_fork.c',
            'verbs_nics.c',
            'verbs_transfer.c',
            'window.c',
            'wireup.c',
            'wireup_pmix.c',
        ),
        c_args: msg_c_args,
        dependencies: [msg_packages, msg_parts, threads],
        gnu_symbol_visibility: 'hidden',
        include_directories: 'include',
        build_by_default: standalone or tools,
        pic: true)

msg_shared = shared_library('tack_msg',
        build_by_default: standalone or tools,
        dependencies: [msg_packages, msg_parts, threads],
        install: standalone,
        link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'version.map',
        link_depends: msg_version_script,
        link_whole: msg_private,
        version: meson.project_version())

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
            requires_private: ['hwloc', 'libibverbs', 'libisal', 'pmix'])
endif

# What users get: the shared library and the public header.
tack_msg = declare_dependency(include_directories: 'include', link_with: msg_shared)

# For tests, which reach inside.
tack_msg_internal = declare_dependency(
        dependencies: [msg_packages, msg_parts, threads],
        include_directories: ['.', 'include'],
        link_with: msg_private)
