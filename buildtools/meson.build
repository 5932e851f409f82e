# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

libdpdk = dependency('libdpdk', version: '>= 22.11')

dpdk_args = ['-DALLOW_EXPERIMENTAL_API']
# DPDK 24.11 says that IP headers are aligned to two bytes, but a packet may lie at any address.
if libdpdk.version().version_compare('>= 24.11') and get_option('b_sanitize').contains('undefined')
    dpdk_args += '-fno-sanitize=alignment'
endif

# For applications.
dpdk = declare_dependency(dependencies: libdpdk, compile_args: dpdk_args)

# DPDK's source tree, or '' when it is not needed because the driver headers are installed.
dpdk_source = get_option('dpdk_source')
has_driver_headers = cc.has_header('ethdev_driver.h', dependencies: libdpdk)
if dpdk_source != '' or not has_driver_headers
    found = run_command(find_program('dpdk-source.py'), libdpdk.version(),
            dpdk_source != '' ? ['--check', dpdk_source]
                              : ['--fetch', meson.current_build_dir() / 'dpdk'],
            check: false)
    if found.returncode() != 0
        error(found.stderr().strip())
    endif
    dpdk_source = found.stdout().strip()
endif

driver_args = ['-DALLOW_INTERNAL_API']
if not has_driver_headers
    # -idirafter lets the installed headers win.
    foreach folder : ['drivers/bus/vdev', 'lib/eal/include', 'lib/ethdev']
        driver_args += '-idirafter' + dpdk_source / folder
    endforeach
endif

# For drivers.
dpdk_bus_vdev = cc.find_library('rte_bus_vdev', dirs: libdpdk.get_variable('libdir'))
dpdk_driver = declare_dependency(compile_args: driver_args, dependencies: [dpdk, dpdk_bus_vdev])

# The command of a custom_target() that turns an archive into one object; see the script.
seal_archive = [
    find_program('seal-archive.sh'),
    '@INPUT@',
    '@OUTPUT@',
    find_program('objcopy'),
    cc.cmd_array(),
    cc.get_supported_link_arguments('-flinker-output=nolto-rel'),
]

testpmd_files = find_program('testpmd-files.py')
