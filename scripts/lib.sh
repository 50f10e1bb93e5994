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
