#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Install what is missing, build, and run the tests.
# --full adds slow tests and more under the sanitizers; --sanitizers runs only the sanitizers' part.
set -euo pipefail
# shellcheck source=devtools/setup.sh
. "$(dirname "$0")/setup.sh"

case "$*" in
"" | --sanitizers) group="test" ;;
--full) group=full ;;
*) die "usage: devtools/test.sh [--full | --sanitizers]" ;;
esac

status=0
reports=()

# run_units FOLDER [MESON_TEST_OPTION...]
run_units() {
	rm -f "$1/meson-logs/testlog.junit.xml"
	meson test -C "$1" --no-rebuild --print-errorlogs "${@:2}" || status=1
	reports+=("$1/meson-logs/testlog.junit.xml")
}

# run_pytest FOLDER [PYTEST_OPTION...]; Debian's Python is the one that has Debian's modules.
run_pytest() {
	rm -f "$1/pytest.xml"
	TACK_BUILD=$1 /usr/bin/python3 -B -m pytest app/test -q \
		--junitxml="$1/pytest.xml" "${@:2}" || status=1
	reports+=("$1/pytest.xml")
}

# build_sanitized NAME SANITIZERS TARGET...: sets $folder.
build_sanitized() {
	local source=$build/buildtools/dpdk

	folder=$build/$1
	[ -d "$source" ] || source=
	# cxsim's library is loaded ahead of ASan's.
	export ASAN_OPTIONS=verify_asan_link_order=0 UBSAN_OPTIONS=print_stacktrace=1
	export TSAN_OPTIONS="suppressions='$top/devtools/tsan.supp':halt_on_error=1"
	configure "$folder" -Dtests=enabled -Db_sanitize="$2" -Db_lundef=false -Doptimization=1 \
		-Ddebug=false -Dc_args="-g1 -fno-sanitize-recover=all -Wno-tsan" \
		-Ddpdk_source="$source"
	nice ninja -C "$folder" drivers/librte_net_tack.so devtools/cxsim "${@:3}"
}

# run_sanitized NAME SANITIZERS UNITS SUITES: builds only what those need, and runs them.
# UNITS is a pattern for the names of unit tests, and SUITES an expression for pytest's -k.
run_sanitized() {
	local units

	build_sanitized "$1" "$2" app/test/{ethdev/test-ethdev,faults/link-end,msg/msg-suite} \
		app/test/port/random-control app/test/topo/{sample.xml,libstand-in-{new,old}.so}
	mapfile -t units < <(cd "$folder" && ninja -t targets all |
		sed -n 's|^app/test/test-\([a-z0-9-]*\): .*|\1|p' | grep -E "$3")
	nice ninja -C "$folder" "${units[@]/#/app/test/test-}"
	# hwloc's PCI plug-in leaks device names once it is unloaded. Units may load it.
	ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 run_units "$folder" "${units[@]}"
	HWLOC_PLUGINS_BLACKLIST=hwloc_pci run_pytest "$folder" -k "$4"
}

run_sanitizers() {
	local messaging=test_suite_on_shared_memory
	local driver="test_ethdev.py or test_faults.py or test_lending.py or test_random_control.py"

	run_sanitized asan address,undefined . "$messaging or $driver"
	run_sanitized tsan thread '^(msg-local|adapt-team)$' "$messaging or test_either_end_is_killed"
}

run_ethdev_suite_under_asan() {
	build_sanitized asan address,undefined app/test/ethdev/test-ethdev
	run_pytest "$folder" -k "test_ethdev.py and not feature_table and not portable"
}

cd "$top"
install_packages "$group"
configure "$build" -Dtests=enabled -Dwerror=true
if [ "$*" != --sanitizers ]; then
	ninja -C "$build"
	run_units "$build"
	run_pytest "$build" "$@"
fi
if [ $# = 0 ]; then
	run_ethdev_suite_under_asan
else
	run_sanitizers
fi
devtools/count-results.py "${reports[@]}" || status=1
exit "$status"
