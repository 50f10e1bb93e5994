#!/usr/bin/env bash
# Makes .tools/python from python-packages.txt: from conda-forge where micromamba is on PATH,
# otherwise as a venv. It is made anew when the list changes or the checkout moves.
source "$(dirname "$0")/lib.sh"

prefix=$PWD/.tools/python
stamp=$prefix/.installed
mapfile -t packages < <(grep -v '^#' scripts/python-packages.txt)
wanted="$prefix ${packages[*]}"

hold_lock python
is_stamped "$stamp" "$wanted" && exit

rm -rf "$prefix"
if have micromamba; then
	say "Installing the Python test tools from conda-forge"
	# On conda-forge, redis is not the Python client and matplotlib brings Qt.
	mapfile -t packages < <(printf '%s\n' "${packages[@]}" |
		sed 's/==/=/; s/^redis$/redis-py/; s/^matplotlib$/matplotlib-base/')
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
		python=3.13 "${packages[@]}"
else
	say "Installing the Python test tools with pip"
	scripts/system-packages.sh venv
	python3 -m venv "$prefix"
	"$prefix/bin/python" -m pip install --quiet --disable-pip-version-check "${packages[@]}"
fi
echo "$wanted" >"$stamp"
