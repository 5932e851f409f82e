# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

unit_tests += {
    'adapt-choices': {'sources': files('model.c', 'test_choices.c'), 'deps': [tack_adapt]},
    'adapt-contract': {'sources': files('model.c', 'test_contract.c'), 'deps': [tack_adapt, threads]},
    'adapt-team': {'sources': files('no_eal.c', 'test_team.c'), 'deps': [tack_driver_internal]},
    'adapt-tuner': {'sources': files('no_eal.c', 'test_tuner.c'), 'deps': [tack_driver_internal]},
}
