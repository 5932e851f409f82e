#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Check, on two cabled ConnectX ports, the assumptions that doc/connectx.md lists.
set -euo pipefail
# shellcheck source=devtools/setup.sh
. "$(dirname "$0")/setup.sh"

# Each assumption, and the tests that depend on it as SUITE:PATTERN.
checks="\
wqes mlx5:wqes_of_* mlx5:always_inlines_* mlx5:chains_*
min-inline mlx5:short_frames_* mlx5:what_the_card_*
completions mlx5:every_16_bit_* mlx5:an_empty_burst_*
doorbells mlx5:shared_doorbells_*
compression mlx5:*batch* mlx5:compression_*
strides mlx5:strides_*
memory mlx5:*memory* mlx5:a_late_pool_* mlx5:a_pinned_pool_*
dma-buf mlx5:*dmabuf*
flows mlx5:rules_are_* mlx5:a_change_of_flows_* ethdev:hashes_and_* ethdev:the_lowest_priority_*
fragments ethdev:a_bare_udp_*
isolation ethdev:an_isolated_*
pause mlx5:pause_*
offloads mlx5:a_tunnel_* ethdev:*checksum* ethdev:tso_* ethdev:vlan_strip* ethdev:packet_types_*
tunnels ethdev:tunnels_*
timestamps ethdev:timestamps_*
recovery mlx5:a_wrong_key_*
interrupts ethdev:an_armed_queue_*
drops ethdev:a_stopped_rx_queue_* ethdev:a_frame_too_long_*
multi-pf mlx5:a_silent_function_*
ethdev ethdev:*
inlining measure:"
names=$(cut -d' ' -f1 <<<"$checks")

# The check takes the link down and floods it, and the kernel's own frames would fail it.
require_idle() {
	local folder=/sys/class/infiniband/$1/device/net netdev

	[[ $1 != */* && -d $folder ]] || die "$1: no such device; ibv_devices lists them"
	for netdev in "$folder"/*; do
		netdev=${netdev##*/}
		[ "$(sysctl -n "net/ipv6/conf/$netdev/disable_ipv6" 2>/dev/null)" != 0 ] ||
			die "$netdev must be silent: sysctl net/ipv6/conf/$netdev/disable_ipv6=1"
		[ -z "$(ip -o address show dev "$netdev" 2>/dev/null)" ] ||
			die "$netdev has an address, so it may be in use; the check needs idle ports"
	done
}

# run SUITE PATTERN
run() {
	local eal=("--lcores=0@($cpus)" --no-pci --no-huge -m 256 --no-shconf --no-telemetry)

	case $1 in
	mlx5) "$build/app/test/mlx5/test-mlx5" "${eal[@]}" -- "nic=$a" "nic=$b" "$2" ;;
	ethdev)
		LD_LIBRARY_PATH=$build/drivers${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
			"$build/app/test/ethdev/test-ethdev" "${eal[@]}" -d librte_net_tack.so -- \
			--lacks={backpressure,exact-hash,peer-link} --only "$2" "nic=$a" "nic=$b"
		;;
	measure) TACK_BUILD=$build "$top/devtools/measure-connectx.py" card "$a" ;;
	esac
}

# check NAME SUITE:PATTERN...: prints the verdict, and fails unless the assumption held.
check() {
	local name=$1 log=$logs/$1.log verdict=confirmed test

	for test in "${@:2}"; do
		run "${test%%:*}" "${test#*:}" >>"$log" 2>&1 </dev/null || verdict="FAILED; see $log"
	done
	# The whole suite has tests that suit no NIC.
	if [[ $verdict = confirmed && $name != ethdev ]] &&
		grep -qE 'SKIPPED|Running 0 test' "$log"; then
		verdict="not exercised; see $log"
	fi
	printf '%-12s %s\n' "$name" "$verdict"
	grep '^|' "$log" || true
	[ "$verdict" = confirmed ]
}

[[ $# -ge 2 && $1 != "$2" ]] ||
	die "usage: devtools/check-connectx.sh DEVICE OTHER-DEVICE [ASSUMPTION...]"
a=$1 b=$2
shift 2
for name; do
	grep -qxF -- "$name" <<<"$names" || die "$name: no such assumption; give any of ${names//$'\n'/ }"
done
require_idle "$a"
require_idle "$b"

if [ ! -x "$build/app/test/mlx5/test-mlx5" ]; then
	install_packages test
	configure "$build" -Dtests=enabled
	ninja -C "$build"
fi
cpus=$(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
logs=$(mktemp -d -t check-connectx.XXXXXX)
[ -z "${CXSIM:-}" ] || echo "These ports are cxsim's, so this confirms nothing about a card."
status=0
while read -r -a row; do
	if [[ $# = 0 || " $* " = *" ${row[0]} "* ]]; then
		check "${row[@]}" || status=1
	fi
done <<<"$checks"
[ "$status" != 0 ] || rm -r "$logs"
exit "$status"
