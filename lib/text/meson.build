# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

tack_text = declare_dependency(include_directories: '.')
