#!/usr/bin/env bash
# Installs the Debian package in a virtual machine that has systemd, cgroup v2 and no network,
# and runs in-machine.sh there over three boots, or those that BOOTS names. The CPU is emulated,
# so this needs no KVM.
source "$(dirname "$0")/common.sh"
((EUID == 0)) || die "this check needs root"
need jq mmdebstrap mkfs.ext4 qemu-system-x86_64
root=$work/root

say "Making a Debian ${SUITE:=bookworm} machine"
make --no-print-directory --silent dist
# The package's dependencies come now, and the package itself in the machine.
depends=$(dpkg-deb --field dist/*.deb Depends | sed 's/ ([^)]*)//g; s/ //g')
mmdebstrap --quiet --variant=apt --keyring="$(compgen -G '/usr/share/keyrings/debian-archive-keyring.*' | head -1)" \
	--include="systemd-sysv,libpam-systemd,udev,dbus,jq,procps,redis-server,runc,tini,linux-image-cloud-amd64,initramfs-tools,$depends" "$SUITE" "$root"
cp dist/*.deb "$root/root/cellblock.deb"
cp e2e/release/checks/{in-machine,workload}.sh deploy/container/entrypoint.sh "$root/root/"
scripts/s3-server.sh
cp "$(PATH=$PATH:.tools/s3/bin command -v weed)" "$root/usr/local/bin/" || die "this check needs weed or micromamba on PATH"
rm "$root/etc/systemd/system/multi-user.target.wants/redis-server.service"
container_capabilities | jq -R 'split(",")' >"$root/root/capabilities.json"
bin/cellblock image build e2e/release/checks/small_kernel.toml --data-dir "$root/var/lib/cellblock" >/dev/null
cat >"$root/etc/systemd/system/check.service" <<'UNIT'
[Service]
ExecStart=/root/in-machine.sh
ExecStopPost=systemctl --no-block poweroff
StandardOutput=tty
TTYPath=/dev/ttyS1
UNIT
printf '[Manager]\nDefaultTimeoutStartSec=15min\nDefaultTimeoutStopSec=15min\n' | tee -a "$root/etc/systemd/system.conf" >>"$root/etc/systemd/user.conf"
mkfs.ext4 -q -d "$root" "$work/disk" 8G

# With one CPU, gVisor does not spin while it waits.
for boot in ${BOOTS:-first second third}; do
	say "The $boot boot"
	timeout 1h qemu-system-x86_64 -accel tcg -cpu max,la57=off,svm=off -smp 1 -m 4G -nodefaults -display none -nic none -no-reboot \
		-drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" -serial "file:$work/console.log" -serial stdio \
		-kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
		-append "root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off quiet systemd.wants=check.service systemd.setenv=BOOT=$boot" </dev/null | tee "$work/said"
	grep -q "The $boot boot passed" "$work/said" || { tail -n 30 "$work/console.log" && die "the $boot boot failed"; }
done
