# Shared by the checks in this folder. Source it; it changes to the checkout's root.
# shellcheck shell=bash
source "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib.sh"

work=$(mktemp -d /var/tmp/cellblock-check-XXXXXX)
servers=()

# Servers end in reverse order, since a later one may need an earlier one to stop.
clean_up() {
	local i
	for ((i = ${#servers[@]} - 1; i >= 0; i--)); do
		kill "${servers[i]}" 2>/dev/null && { wait "${servers[i]}" || :; }
	done
	rm -rf --one-file-system "$work"
}
trap clean_up EXIT

need() {
	local tool
	for tool; do
		have "$tool" || die "$tool is not on PATH; docs/internals/testing.md lists the tools"
	done
}

# start NAME COMMAND... runs a server until the check ends, with its output in $work/NAME.log.
start() {
	"${@:2}" >"$work/$1.log" 2>&1 </dev/null &
	servers+=($!)
}

# await WHAT COMMAND... waits up to five minutes for a command to succeed.
await() {
	local deadline=$((SECONDS + 300))
	until "${@:2}" >"$work/await.log" 2>&1; do
		((SECONDS < deadline)) || { tail -n 20 "$work"/*.log >&2 && die "timed out waiting until $1"; }
		sleep 1
	done
}

# expect TEXT COMMAND... checks that a command succeeds and says TEXT; refuses, that it fails and says it.
expect() {
	local out
	out=$("${@:2}" 2>&1) && [[ $out == *"$1"* ]] || die "${*:2} should have said \"$1\", and said: $out"
}

refuses() {
	local out
	! out=$("${@:2}" 2>&1) && [[ $out == *"$1"* ]] || die "${*:2} should have failed with \"$1\", and said: $out"
}

free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

container_capabilities() { sed -n 's/.*cap_add: \[\(.*\)\]/\1/p' deploy/compose.yaml | tr -d ' '; }
