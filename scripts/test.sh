#!/usr/bin/env bash
# Runs the Go and Python tests; with --soak, the slow ones too.
source "$(dirname "$0")/lib.sh"

go_args=(-race -timeout 15m -p "$(($(nproc) + 1))") # most tests wait a good deal
pytest_args=()
# The race detector makes the gateway slow, so only the most concurrent suites get that build.
raced=(./e2e/state ./e2e/agent)
racing_gateway=.tools/bin/cellblock-race
gateway=.tools/bin/cellblock
if [[ ${1-} == --soak ]]; then
	go_args=(-race -timeout 2h -tags soak -p 1)
	pytest_args=(-m '') # lifts the "not soak" in pyproject.toml
	gateway=$racing_gateway
fi
read -ra extra_go_args <<<"${GO_TEST_ARGS-}"
read -ra extra_pytest_args <<<"${PYTEST_ARGS-}"

in_env=(scripts/with-env.sh "$gateway")

run_pytest() {
	local status=0 none_selected=5
	"${in_env[@]}" python -m pytest "${pytest_args[@]}" "${extra_pytest_args[@]}" "$1" || status=$?
	# A filter of the user's need not match in every folder.
	((status == 0 || (status == none_selected && ${#extra_pytest_args[@]} > 0)))
}

# One run of pytest a folder, so that their helper modules can't clash.
side_tests() {
	for folder in images/python/tests e2e bench; do
		check "Python tests in $folder" run_pytest $folder
	done
	check "Go tests of a gateway with the race detector" scripts/with-env.sh "$racing_gateway" "${go_test[@]}" "${raced[@]}"
	finish_checks
}

scripts/prepare.sh test
cp --remove-destination bin/cellblock .tools/bin/cellblock # the tests keep a template beside it
left_out=("${raced[@]}")
if [[ ${1-} == --soak ]]; then
	left_out+=(./e2e/cluster) # it runs last
elif ! have micromamba && ! have weed; then
	say "Leaving out e2e/cluster, whose S3 server needs micromamba, or SeaweedFS's weed, on PATH"
	left_out+=(./e2e/cluster)
fi
mapfile -t others < <(go list -f '{{.Dir}}' ./... | grep -vFf <(printf '%s\n' "${left_out[@]#.}"))
# Go's test cache can't see a change in gVisor, the guest or the machine, hence -count. `make lint` runs vet.
go_test=(env CGO_ENABLED=1 go test -count=1 -vet=off "${go_args[@]}" "${extra_go_args[@]}")
# These run beside the other Go tests, but the soaks need the machine to themselves.
in_background side side_tests
[[ ${1-} != --soak ]] || check "Python tests, and those with the race detector" await_background
check "Go tests" "${in_env[@]}" "${go_test[@]}" "${others[@]}"
check "Python tests, and those with the race detector" await_background
if [[ ${1-} == --soak ]]; then
	# Under the race detector, draining a node's 20 sessions outlasts the tests' wait.
	check "The cluster's short test with the race detector" "${in_env[@]}" "${go_test[@]}" -tags= ./e2e/cluster
	check "The cluster's soaks" scripts/with-env.sh .tools/bin/cellblock "${go_test[@]}" ./e2e/cluster
	check "The deployment files" scripts/check-deploy.sh
fi
finish_checks
