#!/usr/bin/env bash
# Checks deploy/ with the tools that will read it. Usage: check-deploy.sh [NAME...], for
# e2e/release/checks/NAME.sh; by default, all.
source "$(dirname "$0")/lib.sh"

prefix=$PWD/.tools/deploy
packages=(docker-compose etcd jq kubernetes-client kubernetes-helm kubernetes-server shellcheck)
if have micromamba && ! is_stamped "$prefix/.installed" "$prefix ${packages[*]}"; then
	say "Installing the deployment tools from conda-forge"
	rm -rf "$prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
	echo "$prefix ${packages[*]}" >"$prefix/.installed"
fi
export PATH=$prefix/bin:$PATH:/usr/sbin:/sbin
scripts/system-packages.sh image deploy
if ! have promtool; then
	# Debian has it only with the server, which an install would start.
	say "Unpacking promtool from Debian's prometheus"
	mkdir -p "$prefix/bin"
	(cd "$prefix" && apt-get -qq download prometheus)
	dpkg-deb --fsys-tarfile "$prefix"/prometheus_*.deb | tar -x -C "$prefix/bin" --strip-components=3 ./usr/bin/promtool
	rm "$prefix"/prometheus_*.deb
fi

(($#)) || set -- static helm monitoring container systemd
for name; do
	check "deploy/: $name" "e2e/release/checks/$name.sh"
done
finish_checks
