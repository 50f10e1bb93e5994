#!/usr/bin/env bash
# Installs .tools/bin/golangci-lint. It is built from source because it refuses code for a
# newer Go than the one that compiled it.
source "$(dirname "$0")/lib.sh"

version=v2.15.0
stamp=.tools/bin/.golangci-lint-version

hold_lock golangci-lint
is_stamped $stamp "$version $GOTOOLCHAIN" && [[ -x .tools/bin/golangci-lint ]] && exit

say "Building golangci-lint $version"
GOBIN=$PWD/.tools/bin CGO_ENABLED=0 go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$version
echo "$version $GOTOOLCHAIN" >$stamp
