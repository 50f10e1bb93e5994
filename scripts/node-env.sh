#!/usr/bin/env bash
# Installs the npm clients that the tests drive in e2e/node. If Node is missing or too old, it
# comes from conda-forge into .tools/node where micromamba is on PATH, otherwise from the system.
source "$(dirname "$0")/lib.sh"

prefix=$PWD/.tools/node
stamp=e2e/node/node_modules/.installed
PATH=$prefix/bin:$PATH

# The E2B client needs 22.19.0.
has_node() { have node && have npm && printf 'v22.19.0\n%s\n' "$(node --version)" | sort --check=quiet --version-sort; }

hold_lock node
if ! has_node; then
	if have micromamba; then
		say "Installing Node from conda-forge"
		rm -rf "$prefix"
		micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge nodejs=22
	else
		scripts/system-packages.sh node
	fi
	hash -r
	has_node || die "the tests need Node 22.19.0 or later, with npm: install it, or put micromamba on PATH"
fi

wanted=$(cat e2e/node/package-lock.json e2e/node/vite/package-lock.json | sha256sum)
is_stamped "$stamp" "$wanted" && exit
say "Installing the npm test clients"
for folder in e2e/node e2e/node/vite; do
	npm ci --prefix $folder --ignore-scripts --no-audit --no-fund
done
echo "$wanted" >"$stamp"
