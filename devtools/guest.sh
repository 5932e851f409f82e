#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Copyright(c) 2026 The Tack contributors

# Run one command in a throw-away guest that has real verbs devices and two NUMA nodes.
#
#   guest.sh COMMAND...     stdout, stderr and exit status are the command's; 125: the guest failed
#
# The guest is Debian's kernel under software emulation, with no way out to any network. It sees
# the host's root file system read-only, under an overlay in RAM, and starts in the same folder.
#
#   rxe0 on veth0 (192.0.2.1), rxe1 on veth1 (192.0.2.2): Soft-RoCE; GID index 1 is the IPv4 one
#   node 0: CPU 0 and NIC 0000:41:00.0; node 1: CPU 1 and NIC 0000:81:00.0; the NICs share a hub
#
# Settings: GUEST_CACHE (unpacked kernel), GUEST_TIMEOUT (seconds), GUEST_HUGEPAGES (2 MiB pages
# on each node, which grows to hold them), GUEST_CONSOLE (a file that receives the kernel log).
# It needs the [test] group of packages.txt.
set -euo pipefail

cache=${GUEST_CACHE:-${TMPDIR:-/tmp}/tack-guest-$UID}
limit=${GUEST_TIMEOUT:-110}
hugepages=${GUEST_HUGEPAGES:-128}
modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay veth crc32_generic rdma_rxe rdma_ucm
	uio_pci_generic)
PATH=$PATH:/usr/sbin:/sbin

fail() {
	echo "guest.sh: $*" >&2
	exit 125
}

# download PACKAGE [APT_OPTION...]: into the cache; linux-image-amd64 stands for its kernel.
download() {
	local package=$1

	shift
	[ "$package" != linux-image-amd64 ] ||
		package=$(apt-cache "$@" depends "$package" | awk '/Depends: linux-image/ { print $2 }')
	[ -n "$package" ] && (cd "$cache" && apt-get -qq "$@" download "$package")
}

# unpack PACKAGE FOLDER: it is never installed. The system's lists may be missing, or name files
# that the mirror has dropped; fresh ones in the cache need no root and change nothing.
unpack() {
	local own=(-o "Dir::State::Lists=$cache/lists" -o "Dir::Cache=$cache/apt") folder

	rm -rf "${cache:?}/$2" "$cache"/*.deb
	if ! download "$1" 2>/dev/null; then
		if [ ! -d "$cache/lists" ] || ! download "$1" "${own[@]}" 2>/dev/null; then
			mkdir -p "$cache/lists/partial" "$cache/apt"
			apt-get -qq "${own[@]}" update || true
			download "$1" "${own[@]}" || fail "cannot download $1"
		fi
	fi
	dpkg -x "$cache"/*.deb "$cache/$2" || fail "cannot unpack $1"
	rm "$cache"/*.deb
	# From Debian 13 on, packages have these only below /usr.
	for folder in bin lib; do
		[ -e "$cache/$2/$folder" ] || ln -s "usr/$folder" "$cache/$2/$folder"
	done
}

unpack_kernel() {
	local release

	unpack linux-image-amd64 kernel
	release=$(basename "$cache"/kernel/lib/modules/*)
	depmod -b "$cache/kernel" "$release" || fail "cannot index the modules"
	echo "$release" >"$cache/release"
}

# Process 1: load the modules, assemble the root, hand over to the job.
write_init() {
	cat <<-'END'
		#!/bin/busybox sh
		set -e
		busybox mount -t proc proc /proc
		for module in $(cat /modules/order); do insmod "/modules/$module"; done
		share="-t 9p -o trans=virtio,version=9p2000.L,msize=512000"
		mount $share,ro,cache=loose host /host
		mount -t tmpfs tmpfs /ram
		mkdir /ram/upper /ram/work
		mount -t overlay -o lowerdir=/host,upperdir=/ram/upper,workdir=/ram/work root /root
		mount -t proc proc /root/proc
		mount -t sysfs sysfs /root/sys
		mount -t devtmpfs dev /root/dev
		mount -t tmpfs tmpfs /root/run
		mkdir -p /root/dev/shm /root/dev/hugepages /root/run/job
		mount -t tmpfs tmpfs /root/dev/shm
		mount -t hugetlbfs huge /root/dev/hugepages
		mount $share job /root/run/job
		ln -s /proc/self/fd /root/dev/fd
		exec switch_root /root /bin/bash /run/job/job.sh
	END
}

# The job: prepare the devices, run the command, then reset, which ends QEMU.
write_job() {
	printf 'export PATH=%q HOME=/root\nfolder=%q hugepages=%q\n' "$PATH" "$PWD" "$hugepages"
	printf 'command=(%s)\n' "$(printf '%q ' "$@")"
	cat <<-'END'
		set -e
		ulimit -l unlimited
		for node in /sys/devices/system/node/node?; do
			echo "$hugepages" >"$node/hugepages/hugepages-2048kB/nr_hugepages"
		done
		echo 8086 100e >/sys/bus/pci/drivers/uio_pci_generic/new_id
		# Both addresses are local, so the rules force traffic between them onto the veth pair.
		echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
		ip -4 -batch - <<-EOT
			link set lo up
			link add veth0 mtu 4200 type veth peer name veth1 mtu 4200
			address add 192.0.2.1/24 dev veth0
			address add 192.0.2.2/24 dev veth1
			link set veth0 up
			link set veth1 up
			route add 192.0.2.2 dev veth0 table 10
			route add 192.0.2.1 dev veth1 table 11
			rule add pref 10 iif lo from 192.0.2.1 lookup 10
			rule add pref 11 iif lo from 192.0.2.2 lookup 11
			rule add pref 100 lookup local
			rule del pref 0
		EOT
		rdma link add rxe0 type rxe netdev veth0
		rdma link add rxe1 type rxe netdev veth1
		cd "$folder"
		for port in /sys/class/virtio-ports/*; do
			read -r name <"$port/name"
			declare "$name=/dev/${port##*/}"
		done
		set +e
		{
			{
				"${command[@]}" </dev/null 2>&1 >&3 3>&-
				echo $? >/run/job/status
			} | cat >"$err"
		} 3>&1 | cat >"$out"
		echo b >/proc/sysrq-trigger
	END
}

make_initramfs() {
	local tree=$run/initramfs file

	mkdir -p "$tree"/{bin,modules,proc,host,ram,root}
	cp "$cache/busybox/bin/busybox" "$tree/bin/"
	for file in $(modprobe -d "$cache/kernel" -S "$release" -C /dev/null -aD "${modules[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		cp "$file" "$tree/modules/"
		basename "$file" >>"$tree/modules/order"
	done
	write_init >"$tree/init"
	chmod +x "$tree/init"
	(cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$run/initrd"
}

[ $# -gt 0 ] || fail "usage: guest.sh COMMAND..."
for program in qemu-system-x86_64 cpio modprobe ip rdma; do
	command -v "$program" >/dev/null || fail "$program is missing; run devtools/test.sh"
done
mkdir -p "$cache"
[ -O "$cache" ] || fail "$cache belongs to another user; set GUEST_CACHE"
{
	flock 9
	[ -s "$cache/release" ] || unpack_kernel
	# Installing this would remove Debian's other busybox.
	[ -x "$cache/busybox/bin/busybox" ] || unpack busybox-static busybox
} 9>"$cache/lock"
release=$(cat "$cache/release")
run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT
console=${GUEST_CONSOLE:-$run/console}
mkdir "$run/job"
write_job "$@" >"$run/job/job.sh"
make_initramfs

nodes=()
node_mib=$((hugepages > 128 ? 768 + 2 * hugepages : 1024))
for node in 0 1; do
	nodes+=(-object "memory-backend-ram,id=ram$node,size=${node_mib}M"
		-numa "node,nodeid=$node,cpus=$node,memdev=ram$node"
		-device "pxb-pcie,id=host$node,bus=pcie.0,bus_nr=$((64 + 64 * node)),numa_node=$node"
		-device "pcie-root-port,id=slot$node,bus=host$node,chassis=$((node + 1))"
		-netdev "hubport,id=wire$node,hubid=0"
		-device "e1000,bus=slot$node,netdev=wire$node,romfile=")
done

mkfifo "$run/out" "$run/err"
cat "$run/out" &
cat "$run/err" >&2 &
timeout --foreground "$limit" qemu-system-x86_64 -nodefaults -display none -no-reboot -nic none \
	-machine q35 -accel tcg,thread=multi -cpu max -smp 2,sockets=2 -m $((2 * node_mib)) \
	"${nodes[@]}" \
	-kernel "$cache/kernel/boot/vmlinuz-$release" -initrd "$run/initrd" \
	-append "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check" -serial "file:$console" \
	-fsdev local,id=host,path=/,security_model=none,readonly=on,multidevs=remap \
	-fsdev "local,id=job,path=$run/job,security_model=none" \
	-device virtio-9p-pci,bus=pcie.0,fsdev=host,mount_tag=host \
	-device virtio-9p-pci,bus=pcie.0,fsdev=job,mount_tag=job \
	-device virtio-serial-pci,bus=pcie.0 \
	-chardev "file,id=out,path=$run/out" -device virtserialport,chardev=out,name=out \
	-chardev "file,id=err,path=$run/err" -device virtserialport,chardev=err,name=err \
	</dev/null 2>"$run/qemu" 8<>"$run/out" 9<>"$run/err" || true
wait

if [ ! -s "$run/job/status" ]; then
	tail -n 20 "$run/qemu" "$console" >&2 || true
	fail "the guest stopped, or passed $limit s, before the command ended"
fi
exit "$(cat "$run/job/status")"
