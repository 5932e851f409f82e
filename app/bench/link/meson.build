# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

bench_link_deps = [bench_frame, dependency('jansson'), dependency('libpcap'), dpdk,
        dpdk_bus_vdev, tack_link_end, threads]
bench_link = declare_dependency(
        include_directories: '.',
        dependencies: bench_link_deps,
        link_with: static_library('bench_link',
                files(
                        'capture.c',
                        'cases.c',
                        'chain.c',
                        'contender.c',
                        'end.c',
                        'exchange.c',
                        'failure.c',
                        'library.c',
                        'link.c',
                        'loop_back.c',
                        'options.c',
                        'pair.c',
                        'port.c',
                        'resources.c',
                        'round_trip.c',
                        'rules.c',
                        'shifting.c',
                        'soak.c',
                        'suite.c',
                        'tap.c',
                        'tap_program.c',
                        'tcp.c',
                        'traffic.c',
                        'turn.c',
                        'workload.c',
                ),
                c_args: '-DTACK_DRIVER_DIR="@0@"'.format(get_option('prefix') / get_option('libdir')),
                include_directories: tack_includes,
                dependencies: bench_link_deps))
bench_commands += bench_link
