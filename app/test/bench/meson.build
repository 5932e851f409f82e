# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

unit_tests += {
    'bench-results': {'sources': files('test_results.c'), 'deps': [bench_link]},
    'bench-traffic': {'sources': files('test_traffic.c'), 'deps': [bench_link]},
}

executable('tap-bridge', 'tap_bridge.c', dependencies: bench_link)
