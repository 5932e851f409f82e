# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

project('tack', 'c',
        version: '0.1.0',
        license: 'BSD-3-Clause',
        meson_version: '>= 1.0',
        default_options: [
            'buildtype=release',
            'c_std=c11',
            'debug=true',
            'warning_level=2',
        ])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', language: 'c')
add_project_arguments(cc.get_supported_arguments(
        '-Wformat=2',
        '-Wmissing-prototypes',
        '-Wno-format-nonliteral',
        '-Wshadow',
        '-Wstrict-prototypes',
        '-Wundef',
        '-Wwrite-strings',
), language: 'c')

if host_machine.cpu_family().startswith('x86')
    # DPDK's -march implies tuning that splits every unaligned AVX2 access in two.
    add_project_arguments('-mtune=generic', language: 'c')
endif

# A subproject gives its parent the libraries alone, and installs nothing.
standalone = not meson.is_subproject()
link_only = get_option('link_only')
tools = get_option('tools').disable_auto_if(not standalone).require(not link_only,
        error_message: 'the tools need -Dlink_only=false').allowed()
tests = get_option('tests').disable_auto_if(not standalone).require(tools,
        error_message: 'the tests need -Dtools=enabled and -Dlink_only=false')

pkgconfig = import('pkgconfig')
threads = dependency('threads')
if not link_only
    mlx5_package = dependency('libmlx5', version: '>= 1.20.36',
            not_found_message: 'Tack needs rdma-core 36 or later, or -Dlink_only=true')
endif
cmocka = dependency('cmocka', required: tests)

subdir('buildtools')
subdir('lib')
subdir('drivers')
if tools
    programs = []
    subdir('devtools')
    subdir('examples')
    subdir('app')
    # All but the tests.
    alias_target('programs', programs)
endif
if standalone
    subdir('doc')
endif
