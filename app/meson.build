# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# So that tools under any prefix find Tack's libraries. The loader needs no help for /usr.
tools_rpath = prefix == '/usr' ? '' : libdir
tools_version = '-DTACK_VERSION="@0@"'.format(meson.project_version())

subdir('bench')
programs += executable('tack-bench', bench_main,
        dependencies: [bench_frame, bench_commands],
        install: true,
        install_rpath: tools_rpath)
configure_file(input: 'capture/capture.py',
        output: 'tack-read-capture',
        copy: true,
        install: true,
        install_dir: get_option('bindir'))

if dpdk_source == ''
    message('tack-testpmd is not built: it needs -Ddpdk_source=DIR')
elif standalone
    subdir('testpmd')
    programs += executable('tack-testpmd',
            dependencies: testpmd_app,
            install: true,
            install_rpath: tools_rpath)
endif

programs += executable('tack-dump', 'dump/capture.c', 'dump/ends.c', 'dump/main.c', 'dump/pcapng.c',
        c_args: tools_version,
        dependencies: [dependency('libpcap'), tack_link, tack_text],
        install: true)
programs += executable('tack-tap', 'tap/main.c', 'tap/pump.c',
        c_args: tools_version,
        dependencies: tack_link_end,
        install: true,
        install_rpath: tools_rpath)

configure_file(input: 'top/tack-top.py',
        output: 'tack-top',
        configuration: {'VERSION': meson.project_version()},
        install: true,
        install_dir: get_option('bindir'))

subdir('topo')
programs += executable('tack-topo', dependencies: topo_app, install: true)

if cmocka.found()
    subdir('test')
endif
