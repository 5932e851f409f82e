# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

if not fabric_package.found()
    subdir_done()
endif

# Only so that building the test builds the provider too, which libfabric loads.
fabric_built = custom_target(command: ['touch', '@OUTPUT@'], input: tack_fi, output: 'built.h')
unit_tests += {
    'fabric': {
        'sources': [files('deaths.c', 'memory.c', 'messages.c', 'test_provider.c'), fabric_built],
        'deps': [fabric_package, threads, declare_dependency(
                compile_args: '-DPROVIDER_PATH="@0@"'.format(meson.project_build_root() / 'lib/fabric'))],
    },
}

# test_mpi.py runs it.
if msg_test_mpi.found()
    executable('mpi-cases', 'mpi_cases.c', dependencies: [msg_test_mpi, threads])
endif
