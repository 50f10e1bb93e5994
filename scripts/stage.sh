#!/usr/bin/env bash
# Lays out what `make build` built as an installation, in a new folder.
# Usage: stage.sh FOLDER PREFIX, where PREFIX is the place from which the systemd unit will run it.
source "$(dirname "$0")/lib.sh"
(($# == 2)) || die "usage: $0 FOLDER PREFIX"
out=$1 prefix=$2
doc=$out/share/doc/cellblock
units=$out/lib/systemd/system
umask 022

install -D -t "$out/bin" bin/cellblock
install -D -t "$out/libexec/cellblock" libexec/cellblock/{runsc,cellblock-guest} deploy/systemd/cellblock-service
install -D -t "$out/libexec/cellblock/gvisor-bin" libexec/cellblock/gvisor-bin/*
install -D -m 644 -t "$doc" LICENSE NOTICE README.md
scripts/notices.sh >"$doc/THIRD-PARTY-NOTICES"
cp -r --no-preserve=mode docs "$doc/"

install -D -m 644 -t "$units" deploy/systemd/*.service
unit=$(<deploy/systemd/cellblock.service)
printf '%s\n' "${unit//\"\/usr\/libexec\//\""${prefix//%/%%}"/libexec/}" >"$units/cellblock.service"

install -d "$out/share/bash-completion/completions"
bin/cellblock completion bash >"$out/share/bash-completion/completions/cellblock"
