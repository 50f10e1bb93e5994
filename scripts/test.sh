#!/usr/bin/env bash
# Runs the Go and Python tests; with --soak, the slow ones too.
source "$(dirname "$0")/lib.sh"

go_args=(-race -timeout 15m)
pytest_args=()
if [[ ${1-} == --soak ]]; then
	go_args=(-race -timeout 2h -tags soak)
	pytest_args=(-m '') # lifts the "not soak" in pyproject.toml
fi
read -ra extra_go_args <<<"${GO_TEST_ARGS-}"
read -ra extra_pytest_args <<<"${PYTEST_ARGS-}"

in_env=(scripts/with-env.sh .tools/bin/cellblock-race)

run_pytest() {
	local status=0 none_selected=5
	"${in_env[@]}" python -m pytest "${pytest_args[@]}" "${extra_pytest_args[@]}" "$1" || status=$?
	# A filter of the user's need not match in every folder.
	((status == 0 || (status == none_selected && ${#extra_pytest_args[@]} > 0)))
}

scripts/prepare.sh test
# Go's test cache can't see a change in gVisor, the guest or the machine, hence -count.
check "Go tests" "${in_env[@]}" env CGO_ENABLED=1 go test -count=1 "${go_args[@]}" "${extra_go_args[@]}" ./...
# One run a folder, so that their helper modules can't clash.
for folder in images/python/tests e2e bench; do
	if [[ -d $folder && -n $(find $folder -name 'test_*.py' -print -quit) ]]; then
		check "Python tests in $folder" run_pytest $folder
	fi
done
finish_checks
