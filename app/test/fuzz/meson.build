# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Every build compiles the harnesses, so that they keep up with the driver. Only a build with clang
# can link them: test_fuzz.py makes one. To keep that short they take only the sources they test.
fuzz_objects = []
foreach name, objects : rail_objects
    if name == 'rails' or name.startswith('link')
        fuzz_objects += objects
    endif
endforeach
fuzz_driver = static_library('fuzz-driver', tack_devargs_source,
        c_args: ['-DTACK_WITH_CONNECTX=0', '-DTACK_WITH_ETHDEV=0', '-DTACK_WITH_LINK=0'],
        objects: fuzz_objects,
        dependencies: tack_deps,
        build_by_default: false)
fuzz_memory = static_library('fuzz-memory', 'fuzz_memory.c', dependencies: tack_deps)

fuzz_link_args = ['-fsanitize=fuzzer']
foreach call : ['attach', 'create', 'prepare', 'unmap']
    fuzz_link_args += '-Wl,--wrap=tack_shm_region_' + call
endforeach

foreach name : ['devargs', 'messages', 'pkt', 'ring']
    executable('fuzz-' + name,
            link_whole: static_library('fuzz-' + name, 'fuzz_' + name + '.c',
                    dependencies: tack_deps),
            link_with: [fuzz_driver, fuzz_memory],
            link_args: fuzz_link_args,
            dependencies: tack_deps,
            build_by_default: false)
endforeach
