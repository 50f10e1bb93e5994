#!/usr/bin/env bash
# Builds the Containerfile with Podman, and uses the image with the chart's privileges and mounts.
# The base is made from Debian's archive, so that no image registry is needed.
source "$(dirname "$0")/common.sh"
((EUID == 0)) || die "this check needs root"
need podman runc mmdebstrap
podman() { command podman --root "$work/store" --runroot "$work/run" --tmpdir "$work/tmp" --runtime runc --events-backend none "${manager[@]}" "$@"; }

# Podman's defaults are higher than some machines allow.
export CONTAINERS_CONF=$work/containers.conf
printf '[containers]\ndefault_ulimits = ["nofile=8192:8192", "nproc=8192:8192"]\n' >"$CONTAINERS_CONF"

manager=() parent=() made=()
if [[ ! -f /sys/fs/cgroup/cgroup.controllers ]]; then # on v1, Podman would leave our memory cgroup
	group=$(awk -F: '$2 == "memory" { print $3 }' /proc/self/cgroup)/${work##*/}
	manager=(--cgroup-manager cgroupfs) parent=(--cgroup-parent "$group" --cgroups no-conmon)
	# It makes that path in every hierarchy. These are the folders that were not there, deepest first.
	for hierarchy in /sys/fs/cgroup/*/; do
		dir=${hierarchy%/}/${group#/}
		while [[ ! -d $dir ]]; do made+=("$dir") && dir=$(dirname "$dir"); done
	done
fi
remove_all() {
	podman rm --all --force --time 30 >/dev/null || :
	[[ -z ${group-} ]] || find /sys/fs/cgroup -depth -type d -path "*/${work##*/}*" -delete || :
	rmdir "${made[@]}" 2>/dev/null || :
	! mountpoint -q "$work/store/overlay" || umount "$work/store/overlay"
	clean_up
}
trap remove_all EXIT

say "Building the image"
mmdebstrap --quiet --variant=minbase --keyring="$(compgen -G '/usr/share/keyrings/debian-archive-keyring.*' | head -1)" trixie "$work/base.tar"
podman import --quiet --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' "$work/base.tar" base
# Go's caches are lent as overlays, which saves compiling gVisor again.
podman build --quiet --isolation chroot --network host --build-arg BASE=localhost/base --build-arg COMMIT=abc123 \
	--volume "$(go env GOMODCACHE):/root/go/pkg/mod:O" --volume "$(go env GOCACHE):/root/.cache/go-build:O" \
	--file deploy/container/Containerfile --tag cellblock .

say "Running it"
address=127.0.0.1:$(free_port)
mkdir "$work"/{data,scratch}
podman run --detach --name node "${parent[@]}" --network host --read-only --read-only-tmpfs=false --pids-limit=-1 \
	--cap-drop ALL --cap-add "$(container_capabilities)" --security-opt no-new-privileges --security-opt unmask=/sys/dev/block \
	--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt label=disable \
	--volume "$work/data:/var/lib/cellblock" --volume "$work/scratch:/tmp" --volume "$work/scratch:/var/tmp" \
	--env "CELLBLOCK_LISTEN=$address" --env "CELLBLOCK_URL=http://$address" --env CELLBLOCK_TOKEN=check cellblock
expect abc123 podman exec node cellblock version
until [[ $(podman logs node 2>&1) == *"is listening"* ]]; do # it builds the default image first
	[[ $(podman inspect --format '{{.State.Running}}' node) == true ]] || die "the gateway ended: $(podman logs node 2>&1)"
	((SECONDS < 3600)) || die "the gateway did not start: $(podman logs node 2>&1)"
	sleep 5
done
podman exec --interactive node bash <e2e/release/checks/workload.sh

say "Its sessions survive a restart"
session=$(podman exec node cellblock new)
podman exec node cellblock exec -s "$session" 'x = "kept"'
podman restart --time 120 node
await "the gateway is back" podman exec node cellblock ls
expect kept podman exec node cellblock exec -s "$session" x
log=$(podman logs node 2>&1)
[[ $log != *Warning:* && $log != *level=ERROR* ]] || die "the gateway complained: $log"
