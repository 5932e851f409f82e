# shellcheck shell=bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Sourced by the other scripts: installs missing packages and builds.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck disable=SC2034 # the sourcing script uses it
build=${TACK_BUILD:-$top/build}

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# packages_for JOB: the groups of packages.txt that the job needs.
packages_for() {
	local groups="build|$1"

	[ "$1" != full ] || groups="build|test|package|full"
	awk -v groups="^.($groups).$" '
		/^\[/ { wanted = ($1 ~ groups); next }
		wanted && /^[^#]/ { print $1 }' "$top/devtools/packages.txt"
}

# install_idle PACKAGE...: as root, in a shell of its own. Debian would start Open vSwitch, now
# and at every boot, but the tests run their own. An administrator's policy or switch is left alone.
install_idle() {
	local policy=/usr/sbin/policy-rc.d service=/etc/init.d/openvswitch-switch had_service=false

	[ ! -e "$service" ] || had_service=true
	if [ ! -e "$policy" ] && [ ! -L "$policy" ]; then
		# shellcheck disable=SC2064 # the variable is gone by then
		trap "rm -f $policy" EXIT
		printf '#!/bin/sh\ncase "$*" in *openvswitch* | *ovs*) exit 101 ;; esac\n' >"$policy"
		chmod +x "$policy"
	fi
	DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install \
		--no-install-recommends --no-remove "$@" >/dev/null || return
	if [ -e "$service" ] && ! "$had_service"; then
		update-rc.d openvswitch-switch disable
		rm -f /etc/systemd/system/multi-user.target.wants/openvswitch-switch.service
	fi
}

# install_packages JOB
install_packages() {
	local package missing=() as_root=()

	if ! grep -qsxE 'VERSION_CODENAME=(bookworm|trixie)' /etc/os-release; then
		echo "This is not Debian 12 or 13, so nothing is installed. Tack needs the equivalents of:"
		packages_for "$1" | xargs | fold -s
		pkg-config --exists libdpdk 2>/dev/null && command -v meson >/dev/null && return
		die "install them, then run this again"
	fi
	for package in $(packages_for "$1"); do
		[ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
			missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	if [ "$(id -u)" != 0 ]; then
		command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
		as_root=(sudo)
	fi
	echo "Installing ${missing[*]}"
	# An unrelated repository may fail the update; the install tells whether that matters.
	"${as_root[@]}" apt-get -qq update || true
	"${as_root[@]}" bash -c "$(declare -f install_idle); install_idle \"\$@\"" - "${missing[@]}" ||
		die "cannot install ${missing[*]}"
}

# configure FOLDER [MESON_OPTION...]
configure() {
	local folder=$1 log again=()

	shift
	if [ -f "$folder/build.ninja" ]; then
		[ $# -gt 0 ] || return 0
		again=(--reconfigure)
	fi
	echo "Configuring $folder"
	log=$(meson setup "${again[@]}" "$@" "$folder" "$top" 2>&1) ||
		die "$(grep -m1 ERROR <<<"$log" || echo "$log")"
}
