#!/usr/bin/env bash
# Gets ready all that the tests or benchmarks need, with downloads and compiles side by side.
# Usage: prepare.sh {test|bench}
source "$(dirname "$0")/lib.sh"

case ${1-} in
test) groups=(compiler image erofs redis browser curl) ;;
bench) groups=(compiler image erofs redis) ;;
*) die "usage: $0 {test|bench}" ;;
esac
have micromamba || groups+=(venv)

# sudo may ask for a password, which only a job in the foreground can be given.
((EUID == 0)) || scripts/system-packages.sh "${groups[@]}"

in_background python scripts/python-env.sh
[[ $1 == bench ]] || in_background node scripts/node-env.sh
[[ $1 == bench ]] || in_background s3 scripts/s3-server.sh
in_background packages scripts/system-packages.sh "${groups[@]}"
check "Building gVisor and the gateway" make --no-print-directory --silent build
check "Checking system packages" scripts/system-packages.sh "${groups[@]}"
if ((${#failed_checks[@]} == 0)); then
	# The image's build leaves a core idle for this compile.
	[[ $1 == bench ]] || in_background race nice make --no-print-directory --silent race
	check "Getting the default image" scripts/with-env.sh bin/cellblock true
fi
finish_background
# The tests have the Python tools' folder on PATH.
[[ ! -x .tools/node/bin/node ]] || ln -sf ../../node/bin/node .tools/python/bin/node
finish_checks
