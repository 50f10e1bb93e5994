#!/bin/sh
# A runtime shows a container its own cgroups read-only, unless it is privileged. Sandboxes
# get theirs beneath those, so this makes them writable, in the container's mounts alone.
set -eu

if [ "${1-}" = serve ] || [ "${1-}" = doctor ]; then
	findmnt --noheadings --list --types cgroup,cgroup2 --options ro --output TARGET | while read -r mount; do
		# The gateway says what it then lacks.
		mount -o remount,bind,rw "$mount" || echo "To make $mount writable, the container needs SYS_ADMIN, and no AppArmor profile that denies mounts." >&2
	done
fi
exec cellblock "$@"
