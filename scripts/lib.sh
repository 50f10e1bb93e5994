# Shared by the scripts in this folder. Source it; it changes to the checkout's root.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

# hold_lock NAME keeps other runs out of the same job until this script ends.
hold_lock() {
	mkdir -p .tools/locks
	exec 9>".tools/locks/$1"
	flock 9
}

# is_stamped FILE VALUE tells whether FILE records VALUE.
is_stamped() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# The Makefile holds the one pin; this serves a script that is run by itself.
GOTOOLCHAIN=$(sed -n 's/^export GOTOOLCHAIN := //p' Makefile)
export GOTOOLCHAIN

# in_background NAME COMMAND... starts a job for finish_background, and labels its output.
background_jobs=()
in_background() {
	local name=$1
	shift
	(
		trap - INT # a background job would otherwise ignore Ctrl-C
		"$@" 2>&1 | sed -u "s/^/[$name] /" >&2
	) </dev/null &
	background_jobs+=("$!:$name")
}

# await_background waits for every job, and returns whether all succeeded.
await_background() {
	local job failed=()
	for job in "${background_jobs[@]}"; do
		wait "${job%%:*}" || failed+=("${job#*:}")
	done
	background_jobs=()
	((${#failed[@]} == 0)) || ! printf 'error: failed: %s\n' "${failed[*]}" >&2
}

finish_background() { await_background || exit; }

# check NAME COMMAND... runs a check and notes a failure, so that one run shows them all.
failed_checks=()
check() {
	local name=$1
	shift
	say "$name"
	"$@" || failed_checks+=("$name")
}

finish_checks() {
	((${#failed_checks[@]} == 0)) || die "failed: $(printf '%s; ' "${failed_checks[@]}" | sed 's/; $//')"
}

# source_files PATTERN... prints, each followed by NUL, the checkout's matching files that git
# does not ignore.
source_files() {
	local file
	git ls-files -z --cached --others --exclude-standard -- "$@" | while IFS= read -rd '' file; do
		[[ ! -e $file ]] || printf '%s\0' "$file"
	done
}
