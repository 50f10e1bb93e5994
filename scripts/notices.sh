#!/usr/bin/env bash
# Prints the licences and notices of all that is linked into the shipped programs, from Go's
# module cache.
source "$(dirname "$0")/lib.sh"
export LC_ALL=C CGO_ENABLED=0
shopt -s nullglob nocaseglob

declare -A programs=(
	[cellblock]=./cmd/cellblock
	[cellblock-guest]=./cmd/cellblock-guest
	[runsc]=gvisor.dev/gvisor/runsc
	[gvisor_sentry]=./cmd/cellblock-sentry
)

# linked PACKAGE prints a line for each package that it links: its module, that one's folder and its own.
linked() {
	go list -deps -f '{{if .Standard}}Go {{slice "'"$GOTOOLCHAIN"'" 2}}	{{.Root}}	{{.Dir}}
{{- else if not .Module.Main}}{{.Module.Path}} {{.Module.Version}}	{{.Module.Dir}}	{{.Dir}}{{end}}' "$1"
}

declare -A users roots files visited
for program in $(printf '%s\n' "${!programs[@]}" | sort); do
	packages=$(linked "${programs[$program]}")
	while IFS=$'\t' read -r module root dir; do
		roots[$module]=$root
		[[ ${users[$module]-} == *", $program" ]] || users[$module]+=", $program"
		# A package may have a licence of its own, as may any folder above it.
		while [[ $dir == "$root"* && -z ${visited[$dir]-} ]]; do
			visited[$dir]=yes
			for file in "$dir"/{licen[cs]e,copying,notice,patents}*; do
				[[ ! -f $file || $file == *.go ]] || files[$module]+=$file$'\n'
			done
			dir=${dir%/*}
		done
	done <<<"$packages"
done

cat <<'TEXT'
Cellblock's programs include the software below, unchanged. The three small C helpers in
gvisor-bin are gVisor's too. A module's source, including that of any under the Mozilla Public
License, comes with `go mod download NAME@VERSION`.
TEXT
while IFS= read -r module; do
	[[ -n ${files[$module]-} ]] || die "$module has no licence file, so it can't be shipped"
	printf '\n%s\n%s\nIn: %s\n' "$(printf '=%.0s' {1..80})" "$module" "${users[$module]#, }"
	while IFS= read -r file; do
		printf '\n--- %s\n\n' "${file#"${roots[$module]}"/}"
		cat "$file"
	done < <(printf %s "${files[$module]}" | sort)
done < <(printf '%s\n' "${!roots[@]}" | sort)
