#!/usr/bin/env bash
# Installs what `make build` built in $DESTDIR$PREFIX, with sudo if this user can't write there.
source "$(dirname "$0")/lib.sh"

# Some shells leave the ~ of PREFIX=~/.local to us.
absolute() { realpath --canonicalize-missing --no-symlinks -- "${1/#\~\//$HOME/}"; }
prefix=$(absolute "${PREFIX:-/usr/local}")
target=${DESTDIR:+$(absolute "$DESTDIR")}$prefix

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
scripts/stage.sh "$stage" "${prefix%/}"

existing=$target
until [[ -e $existing ]]; do existing=$(dirname "$existing"); done
[[ -d $existing ]] || die "$existing is not a folder"
as_root=()
if [[ ! -w $existing ]]; then
	have sudo || die "can't write to $existing; run this as root, or choose another PREFIX"
	say "Using sudo to write to $target"
	as_root=(sudo)
fi
# install replaces a file in place of writing to it, so a running gateway is not disturbed.
while IFS=' ' read -rd '' mode file; do
	"${as_root[@]}" install -D -m "$mode" "$stage/$file" "$target/$file"
done < <(find "$stage" -type f -printf '%m %P\0')
say "Installed $target/bin/cellblock. \`cellblock doctor\` says what else this machine needs."
