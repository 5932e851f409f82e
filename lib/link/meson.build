# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# The link's protocol. It is given no DPDK, so that a program without DPDK can be one end.
link_library = static_library('tack_link_protocol',
        'link_arena.c', 'link_capture.c', 'link_copy.c', 'link_handshake.c', 'link_message.c',
        'link_name.c', 'link_pages.c', 'link_report.c',
        dependencies: [tack_shm, tack_text],
        gnu_symbol_visibility: 'hidden',
        pic: true)
tack_link = declare_dependency(
        dependencies: tack_shm,
        include_directories: '.',
        link_with: link_library)

if link_only
    subdir_done()
endif

# libtack_link: a whole end, for programs without DPDK. Only its header's names are visible.
link_end_parts = [tack_adapt, tack_link]
link_end_private = static_library('tack_link_end',
        'end/end.c', 'end/frame.c', 'end/pace.c', 'end/receive.c', 'end/rings.c', 'end/send.c',
        'end/session.c',
        build_by_default: standalone or tools,
        dependencies: link_end_parts,
        gnu_symbol_visibility: 'hidden',
        include_directories: 'include',
        pic: true)
link_end_shared = shared_library('tack_link',
        build_by_default: standalone or tools,
        dependencies: [link_end_parts, threads],
        install: standalone,
        link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'version.map',
        link_depends: 'version.map',
        link_whole: link_end_private,
        version: meson.project_version())
link_end_archive = static_library('tack_link',
        custom_target(command: seal_archive,
                input: static_library('tack_link_whole',
                        build_by_default: false,
                        link_whole: [adapt_library, link_end_private, link_library, shm_library]),
                output: 'tack_link.o'),
        build_by_default: standalone or tools,
        install: standalone,
        pic: true)
meson.override_dependency('tack-link', declare_dependency(
        dependencies: [adapt_libm, threads],
        include_directories: 'include',
        link_with: link_end_archive))

if standalone
    install_headers('include/tack_link.h')
    pkgconfig.generate(
            name: 'tack-link',
            description: 'One end of a Tack shared-memory link, without DPDK',
            libraries: ['-L${libdir}', '-ltack_link'],
            libraries_private: ['-lm', '-pthread'])
endif

# What users get: the shared library and the public header.
tack_link_end = declare_dependency(include_directories: 'include', link_with: link_end_shared)
