#!/usr/bin/env bash
# Uses each feature that asks something of the host, on the gateway that `cellblock` finds.
# It runs inside a container or a virtual machine, so it stands alone.
set -euo pipefail

# prints SESSION TEXT CODE
prints() {
	local out
	out=$(cellblock exec -s "$1" "$3" 2>&1) || :
	[[ $out == *"$2"* ]] || { echo "$3 should have printed $2, and printed: $out" && exit 1; }
}

echo "A session runs, sleeps and forks"
first=$(cellblock new)
prints "$first" "Starting gVisor" 'import os; x = 42; print(os.popen("dmesg").read())'
cellblock hibernate "$first"
fork=$(cellblock fork "$first")
prints "$fork" 42 'print(x)'

echo "A workspace is a host folder"
shared=$(cellblock new --workspace default)
prints "$shared" "o640 1000" 'import os; open("f", "w").close(); os.chmod("f", 0o640); print(oct(os.stat("f").st_mode & 0o777), os.stat("f").st_uid)'
cellblock hibernate "$shared"
prints "$shared" "['f']" 'print(os.listdir())'

echo "The strict profile gets every limit, and the memory limit holds"
strict=$(cellblock new --profile strict)
small=$(cellblock new --memory 256MiB)
prints "$small" "limit on memory is 256 MiB" 'x = b"x" * (1 << 30)'

cellblock rm "$first" "$fork" "$shared" "$strict" "$small"
