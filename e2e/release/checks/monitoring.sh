#!/usr/bin/env bash
# Checks the alert rules and the dashboard with promtool.
source "$(dirname "$0")/common.sh"
need promtool jq

promtool check rules --lint-fatal deploy/alerts.yml
promtool test rules e2e/release/checks/alerts_test.yml

say "The dashboard's queries parse"
jq '{groups: [{name: "dashboard", rules: [.panels[] | .id as $id | .targets[]? |
	{record: "panel\($id)\(.refId)", expr: (.expr | gsub("\\$__rate_interval"; "5m") | gsub("\\$(job|instance)"; ".*"))}]}]}' \
	deploy/dashboard.json >"$work/dashboard.yml"
promtool check rules --lint-fatal "$work/dashboard.yml"

say "The dashboard and the rules name only metrics that the gateway has"
for metric in $(grep -oh 'cellblock_[a-z_]\+' deploy/dashboard.json deploy/alerts.yml | sed 's/^cellblock_//; s/_bucket$//' | sort -u); do
	git grep -qE "\"(cellblock_)?$metric\"" -- 'gateway/*.go' ':!*_test.go' || die "the gateway has no metric cellblock_$metric"
done
