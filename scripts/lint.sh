#!/usr/bin/env bash
# Checks all Go and Python, tests included, and changes nothing.
source "$(dirname "$0")/lib.sh"

in_background python scripts/python-env.sh
in_background golangci-lint scripts/golangci-lint.sh
finish_background
PATH=$PWD/.tools/bin:$PWD/.tools/python/bin:$PATH

check_gofmt() {
	local unformatted
	unformatted=$(source_files '*.go' | xargs -0 "$(go env GOROOT)/bin/gofmt" -l) || return
	[[ -z $unformatted ]] || {
		printf 'needs gofmt:\n%s\n' "$unformatted"
		return 1
	}
}

check gofmt check_gofmt
check "ruff check" ruff check
check "ruff format" ruff format --check
check mypy python -m mypy
check golangci-lint env CGO_ENABLED=0 golangci-lint run # as the gateway is built, which saves compiling again
finish_checks
