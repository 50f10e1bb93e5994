#!/usr/bin/env bash
# Has each file's own tool read it. Nothing is run.
source "$(dirname "$0")/common.sh"
need docker-compose helm jq shellcheck systemd-analyze

say "The scripts that ship"
shellcheck deploy/container/entrypoint.sh deploy/debian/p* deploy/systemd/cellblock-service

say "Compose"
compose=(docker-compose --file deploy/compose.yaml --env-file /dev/null config --format json)
refuses "set it in deploy/.env" env -u CELLBLOCK_TOKEN STORAGE_PASSWORD=x "${compose[@]}"
CELLBLOCK_TOKEN=t STORAGE_PASSWORD=p "${compose[@]}" >"$work/compose.json"
expect '["127.0.0.1"]' jq -c '[.services[].ports[]?.host_ip] | unique' "$work/compose.json"
[[ -f $(jq -r '.services.node1.build | .context + "/" + .dockerfile' "$work/compose.json") ]] || die "Compose can't find the Containerfile"

say "The chart has Compose's capabilities, which container.sh tries"
helm template deploy/helm/cellblock --set "image.repository=c,s3=s3://c,redis=redis://r" >"$work/chart.yaml"
expect "\"add\":$(jq -c .services.node1.cap_add "$work/compose.json")" cat "$work/chart.yaml"

say "The systemd units"
scripts/stage.sh "$work/usr" "$work/usr"
# It only warns of an unknown key.
warnings=$(systemd-analyze verify "$work"/usr/lib/systemd/system/*.service 2>&1) || die "$warnings"
[[ $warnings != *cellblock* ]] || die "$warnings"
