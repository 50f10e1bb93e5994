#!/usr/bin/env bash
# Builds runsc and its helpers, from the gVisor that go.mod pins, into libexec/cellblock, unless that version is there.
source "$(dirname "$0")/lib.sh"

module=gvisor.dev/gvisor
out=libexec/cellblock
stamp=$out/.gvisor-version
version=$(awk -v module=$module '$1 == module { print $2; exit }' go.mod)
[[ -n $version ]] || die "go.mod does not pin $module"

declare -A c_helpers=(
	[gvisor-sentry-prewarmer]=runsc/prewarmer/prewarmer.c
	[gvisor-proc-umounter]=runsc/procumounter/procumounter.c
	[runsc-fd-parking]=runsc/fdparking/fdparking.c
)

is_current() {
	is_stamped $stamp "$version" && [[ -x $out/runsc ]] || return 1
	for name in "${!c_helpers[@]}"; do
		[[ -x $out/gvisor-bin/$name ]] || return 1
	done
}

hold_lock gvisor
is_current && exit

say "Building gVisor $version (a few minutes the first time)"
work=.tools/gvisor-build
rm -rf $work
mkdir -p $work/gvisor-bin $out/gvisor-bin
trap 'rm -rf $work' EXIT

CGO_ENABLED=0 go build -o $work/ $module/runsc

scripts/system-packages.sh compiler
source_dir=$(go list -m -f '{{.Dir}}' $module)
for name in "${!c_helpers[@]}"; do
	gcc -Os -ffreestanding -fno-stack-protector -static -nostdlib -nostartfiles -no-pie \
		-o "$work/gvisor-bin/$name" "$source_dir/${c_helpers[$name]}"
done

# Renaming leaves the old files intact for sandboxes that still run them.
rm -f $stamp
mv -f $work/gvisor-bin/* $out/gvisor-bin/
mv -f $work/runsc $out/
echo "$version" >$stamp
