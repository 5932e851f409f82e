#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Install what is missing, build, send traffic over a link, and compare its speed with memif's.
set -euo pipefail
# shellcheck source=devtools/setup.sh
. "$(dirname "$0")/setup.sh"

usage="usage: devtools/demo.sh [CAPTURE]"
case "$#:${1-}" in
1:-h | 1:--help)
	echo "$usage"
	echo "Replays an Ethernet capture (pcap or pcapng), or generated traffic, over a Tack link."
	exit
	;;
0: | 1:?*) ;;
*) die "$usage" ;;
esac
[ $# = 0 ] || [ -e "$1" ] || die "$1 is missing: there is no such file"

install_packages build
export PYTHONPATH=$top/app/capture:$top/devtools
scratch=$(mktemp -d -t tack-demo.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
python3 -B "$top/devtools/demo/prepare.py" "$scratch/sent.pcap" "$@"

configure "$build"
echo "Building the driver, the tools and the examples"
if [ -t 1 ]; then
	ninja -C "$build" programs
elif ! log=$(ninja -C "$build" programs 2>&1); then
	die "the build failed:"$'\n'"$log"
fi

python3 -B "$top/devtools/demo/replay.py" "$build/drivers/librte_net_tack.so" "$scratch/sent.pcap"

echo
if [ "$(nproc)" -lt 2 ]; then
	echo "Rates are not measured: that needs two CPUs."
	exit
fi
echo "Rates between two processes, beside memif"
"$build/app/tack-bench" link -s quick
