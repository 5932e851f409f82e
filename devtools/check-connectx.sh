#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Check, on two cabled ConnectX ports, the assumptions that doc/connectx.md and doc/offloads.md
# list.
set -euo pipefail
# shellcheck source=devtools/setup.sh
. "$(dirname "$0")/setup.sh"

# Each assumption, and the tests that depend on it as SUITE:PATTERN. A pattern of the messaging
# suite may start with an option to turn on.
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
inlining measure:
rc-sends msg:inline_ msg:process_close_
tag-order msg:card_tags/roomy_oldest msg:card_tags/roomy_races msg:card_tags/roomy_overtaking
tag-fetch msg:card_tags/roomy_lengths msg:card_tags/roomy_close msg:card_tags/asleep_receive
tag-offers msg:card_tags/roomy_too_long msg:card_tags/roomy_streamed
tag-deaths msg:card_tags/roomy_death
atomics msg:card_atomics/remote_tunneled msg:card_atomics/tunnel_ msg:card_atomics/asleep_atomics
waits msg:card_waits/chain_every msg:card_waits/chain_a_partner msg:card_waits/asleep_broadcast
wait-release msg:card_waits/collective_mismatches msg:card_waits/chain_death
dma-windows msg:dmabuf_every msg:card_atomics/dmabuf_every"
names=$(cut -d' ' -f1 <<<"$checks")

# The check takes the link down and floods it, and the kernel's own frames would fail it.
require_idle() {
	local folder=/sys/class/infiniband/$1/device/net netdev

	for netdev in "$folder"/*; do
		netdev=${netdev##*/}
		[ "$(sysctl -n "net/ipv6/conf/$netdev/disable_ipv6" 2>/dev/null)" != 0 ] ||
			die "$netdev must be silent: sysctl net/ipv6/conf/$netdev/disable_ipv6=1"
		[ -z "$(ip -o address show dev "$netdev" 2>/dev/null)" ] ||
			die "$netdev has an address, so it may be in use; the check needs idle ports"
	done
}

is_infiniband() {
	[ "$(<"/sys/class/infiniband/$1/ports/1/link_layer")" = InfiniBand ]
}

# run_messaging [OPTION/]CASE: even ranks take one device, and odd ranks the other.
run_messaging() {
	local suite=$build/app/test/msg/msg-suite options=transport=verbs,group=$a,group=$b lacks

	if [[ $1 = *dmabuf* && ! -w /dev/udmabuf && -z ${CXSIM:-} ]]; then
		echo "SKIPPED: there is no /dev/udmabuf"
		return
	fi
	if [[ $1 = */* ]]; then
		options+=,${1%/*}=1
		lacks=$("$suite" 2 "$options" has_an_offload) || return
		if [[ $lacks = *"none is on"* ]]; then
			echo "SKIPPED: these ports do not offer ${1%/*}"
			return
		fi
	fi
	"$suite" 4 "$options" "${1#*/}"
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
	msg) run_messaging "$2" ;;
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
for device in "$a" "$b"; do
	[[ $device != */* && -d /sys/class/infiniband/$device/device ]] ||
		die "$device: no such device; ibv_devices lists them"
done
if [ $# != 0 ]; then
	checks=$(grep -E "^($(tr ' ' '|' <<<"$*")) " <<<"$checks")
elif is_infiniband "$a"; then
	checks=$(grep ' msg:' <<<"$checks")
fi
if grep -qv ' msg:' <<<"$checks"; then
	require_idle "$a"
	require_idle "$b"
fi

if [[ ! -x $build/app/test/mlx5/test-mlx5 || ! -x $build/app/test/msg/msg-suite ]]; then
	install_packages test
	configure "$build" -Dtests=enabled
	ninja -C "$build"
fi
cpus=$(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
logs=$(mktemp -d -t check-connectx.XXXXXX)
[ -z "${CXSIM:-}" ] || echo "These ports are cxsim's, so this confirms nothing about a card."
status=0
while read -r -a row; do
	check "${row[@]}" || status=1
done <<<"$checks"
[ "$status" != 0 ] || rm -r "$logs"
exit "$status"
