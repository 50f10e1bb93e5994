#!/usr/bin/env bash
# Runs the Go and Python tests; with --soak, the slow ones too.
source "$(dirname "$0")/lib.sh"

go_args=(-timeout 15m -p "$(($(nproc) + 1))") # most tests wait a good deal
pytest_args=()
# The race detector makes the gateway slow, so only the suites that restart it under load get that build.
raced=(./e2e/state ./e2e/durable)
racing_gateway=.tools/bin/cellblock-race
gateway=.tools/bin/cellblock
if [[ ${1-} == --soak ]]; then
	go_args=(-timeout 2h -tags soak -p 1)
	pytest_args=(-m '') # lifts the "not soak" in pyproject.toml
	gateway=$racing_gateway
fi
read -ra extra_go_args <<<"${GO_TEST_ARGS-}"
read -ra extra_pytest_args <<<"${PYTEST_ARGS-}"

in_env=(scripts/with-env.sh "$gateway")
# Go's test cache can't see a change in gVisor, the guest or the machine, hence -count. `make lint` runs vet.
go_test=(go test -count=1 -vet=off "${go_args[@]}" "${extra_go_args[@]}")
plain_test=(env CGO_ENABLED=0 "${go_test[@]}") # as the gateway is built, which saves compiling again
race_test=(env CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 "${go_test[@]}" -race)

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
	check "Go tests of a gateway with the race detector" scripts/with-env.sh "$racing_gateway" "${race_test[@]}" "${raced[@]}"
	finish_checks
}

scripts/prepare.sh test
cp --remove-destination bin/cellblock .tools/bin/cellblock # the tests keep a template beside it
have_s3() { have weed || [[ -x .tools/s3/bin/weed ]]; }
left_out=("${raced[@]}")
if [[ ${1-} == --soak ]] || ! have_s3; then
	left_out+=(./e2e/cluster) # its soaks run last
fi

[[ ${1-} == --soak ]] || left_out+=(./simulation) # the race detector slows it tenfold, so it gets that with the soaks
mapfile -t others < <(go list -f '{{.Dir}}' ./... | grep -vFf <(printf '%s\n' "${left_out[@]#.}"))

# These run beside the other Go tests, but the soaks need the machine to themselves.
in_background side side_tests
[[ ${1-} != --soak ]] || check "Python tests, and those with the race detector" await_background
check "Go tests" "${in_env[@]}" "${race_test[@]}" "${others[@]}"
[[ ${1-} == --soak ]] || check "The simulation" "${plain_test[@]}" ./simulation
check "Python tests, and those with the race detector" await_background
if [[ ${1-} == --soak ]]; then
	check "The simulation, with 100,000 histories" "${plain_test[@]}" ./simulation -histories 100000
	# Under the race detector, draining a node's 20 sessions outlasts the tests' wait.
	check "The cluster's short test with the race detector" "${in_env[@]}" "${race_test[@]}" -tags= ./e2e/cluster
	check "The cluster's soaks" scripts/with-env.sh .tools/bin/cellblock "${race_test[@]}" ./e2e/cluster
	check "The deployment files" scripts/check-deploy.sh
fi
have_s3 || failed_checks+=("e2e/cluster, which needs an S3 server: install micromamba, with which \`make test\` gets SeaweedFS from conda-forge, or put SeaweedFS's weed (4.18 or later) on PATH")
finish_checks
