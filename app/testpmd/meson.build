# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Upstream's testpmd, compiled where it lies in DPDK's source tree, with Tack's commands.

# What testpmd calls, if this DPDK has it: macro -> libraries.
testpmd_libraries = {
    'RTE_CRYPTO_SCHEDULER': ['rte_crypto_scheduler'],
    'RTE_NET_BNXT': ['rte_net_bnxt'],
    'RTE_NET_BOND': ['rte_net_bond'],
    'RTE_NET_DPAA': ['rte_bus_dpaa', 'rte_mempool_dpaa', 'rte_net_dpaa'],
    'RTE_NET_I40E': ['rte_net_i40e'],
    'RTE_NET_IXGBE': ['rte_net_ixgbe'],
    'RTE_NET_MLX5': ['rte_net_mlx5'],
}
# The other drivers' commands need those drivers' private headers.
testpmd_driver_commands = {
    'RTE_NET_BOND': 'drivers/net/bonding/bonding_testpmd.c',
    'RTE_NET_MLX5': 'drivers/net/mlx5/mlx5_testpmd.c',
}

testpmd_args = []
foreach folder : ['app/test-pmd', 'drivers/net/mlx5', 'lib/eal/linux/include']
    testpmd_args += '-idirafter' + dpdk_source / folder
endforeach
testpmd_deps = [dpdk, cc.find_library('m'), dependency('jansson'), threads]
parsers = []
engines = []

foreach macro, libraries : testpmd_libraries
    if cc.get_define(macro, dependencies: libdpdk) == ''
        continue
    endif
    foreach name : libraries
        testpmd_deps += cc.find_library(name, dirs: libdpdk.get_variable('libdir'))
    endforeach
    if macro in testpmd_driver_commands
        parsers += dpdk_source / testpmd_driver_commands[macro]
    endif
endforeach

has_bpf = cc.get_define('RTE_LIB_BPF', dependencies: libdpdk) != ''
foreach name : run_command(testpmd_files, dpdk_source, check: true).stdout().split()
    if name == 'bpf_cmd.c' and not has_bpf
        continue
    elif name.startswith('cmd') or name in ['bpf_cmd.c', 'config.c', 'parameters.c']
        parsers += dpdk_source / 'app/test-pmd' / name
    else
        engines += dpdk_source / 'app/test-pmd' / name
    endif
endforeach

# The parsers are most of the text and touch no packet, so they are not worth optimising.
upstream = []
foreach name, part : {'parsers': [parsers, '0'], 'engines': [engines, '2']}
    upstream += static_library('testpmd_' + name, part[0],
            c_args: [testpmd_args, '-w'],
            dependencies: testpmd_deps,
            override_options: ['c_std=gnu11', 'debug=false', 'optimization=' + part[1]],
            pic: true)
endforeach

testpmd_app = declare_dependency(
        compile_args: testpmd_args,
        dependencies: [tack_driver, tack_text, testpmd_deps],
        link_whole: upstream,
        sources: files('commands.c'))
