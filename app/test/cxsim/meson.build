# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

executable('verbs-shell', 'verbs_shell.c',
        dependencies: [dependency('libibverbs'), dependency('libmlx5')])

# test_rdma.py has these judge the model. Their libraries are not built with sanitizers.
foreach name, package : {'mpi-race': 'ompi-c', 'ucx-atomics': 'ucx'}
    judge = dependency(package, include_type: 'system', required: false)
    if judge.found()
        executable(name, name.underscorify() + '.c',
                dependencies: judge,
                override_options: ['b_sanitize=none'])
    endif
endforeach
