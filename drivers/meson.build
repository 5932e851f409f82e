# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Or x86 prefetches for writing only read. Processors that lack the instruction ignore it.
tack_c_args = cc.get_supported_arguments('-mprfchw')

subdir('net/tack')

# The whole driver, with its private headers and symbols, for unit tests and fuzzers.
tack_driver_private = static_library('tack_driver', tack_sources,
        objects: tack_objects,
        c_args: [tack_c_args, tack_with],
        dependencies: tack_deps,
        gnu_symbol_visibility: 'hidden',
        pic: true)
tack_driver_internal = declare_dependency(link_whole: tack_driver_private, dependencies: tack_deps)

# A private prefix must not reach into a DPDK that is installed outside it.
prefix = get_option('prefix')
libdir = prefix / get_option('libdir')
dpdk_driver_dir = cc.get_define('RTE_EAL_PMD_PATH', dependencies: libdpdk).strip('"')
if get_option('driver_dir') != ''
    driver_dir = prefix / get_option('driver_dir')
elif prefix in ['/usr', '/usr/local'] or dpdk_driver_dir.startswith(prefix + '/')
    driver_dir = dpdk_driver_dir
else
    driver_dir = libdir
endif

# EAL loads it by this name, so the version is in its folder's name and on its symbols.
version_script = meson.current_source_dir() / 'net/tack/version.map'
tack_driver_shared = shared_library('rte_net_tack',
        build_by_default: standalone or tools,
        dependencies: tack_deps,
        install: standalone,
        install_dir: driver_dir,
        link_args: '-Wl,--version-script=' + version_script,
        link_depends: version_script,
        link_whole: tack_driver_private)

# For applications that call rte_pmd_tack.h.
tack_driver = declare_dependency(
        link_with: tack_driver_shared,
        include_directories: tack_includes,
        dependencies: dpdk)

tack_driver_parts = []
foreach part : [tack_adapt, tack_link, tack_pkt, tack_shm, tack_topo]
    tack_driver_parts += part.as_link_whole()
endforeach
tack_driver_archive = static_library('rte_net_tack',
        custom_target(command: seal_archive,
                input: static_library('tack_driver_whole',
                        dependencies: tack_driver_parts,
                        link_whole: tack_driver_private),
                output: 'rte_net_tack.o'),
        install: standalone,
        pic: true)
tack_driver_packages = link_only ? [] : ['hwloc', 'libibverbs', 'libmlx5']

# A parent project links the whole driver in, since EAL would not find an uninstalled one.
tack_driver_needs = [
    cc.find_library('m'),
    dependency('dl'),
    dpdk_bus_vdev,
    libdpdk,
    threads,
]
foreach package : tack_driver_packages
    tack_driver_needs += dependency(package)
endforeach
meson.override_dependency('tack', declare_dependency(
        dependencies: tack_driver_needs,
        include_directories: tack_includes,
        link_whole: tack_driver_archive))

if not standalone
    subdir_done()
endif

install_headers('net/tack/rte_pmd_tack.h')
if driver_dir != libdir
    driver_file = 'librte_net_tack.so'
    within_libdir = driver_dir.startswith(libdir + '/')
    install_symlink(driver_file,
            install_dir: get_option('libdir'),
            pointing_to: (within_libdir ? driver_dir.replace(libdir + '/', '') : driver_dir)
                    / driver_file)
endif

# Two files, as DPDK has: with --static the archive must come before the shared library,
# which --as-needed then drops, but pkg-config prints a file's Libs before its Libs.private.
pkgconfig.generate(
        name: 'tack-libs',
        description: 'A part of tack.pc, not for direct use',
        libraries: ['-Wl,--as-needed', '-L${libdir}', '-lrte_net_tack'])
pkgconfig.generate(
        name: 'tack',
        description: 'A DPDK poll-mode driver that tunes itself',
        libraries_private: [
            '-Wl,--whole-archive',
            '-L${libdir}',
            '-l:librte_net_tack.a',
            '-Wl,--no-whole-archive',
        ],
        requires: ['tack-libs', 'libdpdk = ' + libdpdk.version()],
        requires_private: tack_driver_packages,
        variables: {'driverdir': driver_dir, 'dpdk_version': libdpdk.version()})

summary({
    'DPDK': libdpdk.version(),
    'Driver folder': driver_dir,
    'Loads without -d': driver_dir == dpdk_driver_dir,
}, bool_yn: true)
