# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

topo_xml = declare_dependency(
        dependencies: tack_topo,
        include_directories: '.',
        sources: files('xml.c'))
topo_app = declare_dependency(
        compile_args: '-DTACK_VERSION="@0@"'.format(meson.project_version()),
        dependencies: [dependency('jansson'), topo_xml],
        sources: files('advice.c', 'main.c', 'report.c'))
