#!/usr/bin/env bash
# Starts the gateway. Under cgroup v2, systemd owns the tree, and only a delegated scope lets
# the gateway make the cgroups that limit its sandboxes.
source "$(dirname "$0")/lib.sh"

if [[ -f /sys/fs/cgroup/cgroup.controllers && -d /run/systemd/system ]] && have systemd-run; then
	scope=(systemd-run --quiet --collect --no-ask-password --scope -p Delegate=yes)
	((EUID == 0)) || scope+=(--user)
	# One sandbox that runs out of memory must not stop the whole scope. Before version 253
	# systemd never stops it, and refuses the setting.
	if "${scope[@]}" -p OOMPolicy=continue true 2>/dev/null; then
		exec "${scope[@]}" -p OOMPolicy=continue bin/cellblock serve "$@"
	elif "${scope[@]}" true 2>/dev/null; then
		exec "${scope[@]}" bin/cellblock serve "$@"
	fi
fi
exec bin/cellblock serve "$@"
