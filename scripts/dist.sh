#!/usr/bin/env bash
# Packs what `make build` built as a tarball and a Debian package, in dist/.
source "$(dirname "$0")/lib.sh"
have dpkg-deb || die "dpkg-deb is not installed; it comes in the package dpkg"
umask 022

version=$(bin/cellblock version | awk 'NR == 1 { print $2 }')
arch=$(go env GOARCH)
tarball=cellblock-$version-linux-$arch
package=cellblock_${version}_$arch.deb
# Every file gets the commit's time, so that one build always packs to the same bytes.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir dist

say "Packing dist/$tarball.tar.gz"
scripts/stage.sh "$work/$tarball" /usr/local
tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -czf "dist/$tarball.tar.gz" "$tarball"

say "Packing dist/$package"
root=$work/deb
scripts/stage.sh "$root/usr" /usr
doc=$root/usr/share/doc/cellblock
{
	cat NOTICE
	printf '\nThe licence is also in /usr/share/common-licenses/Apache-2.0.\n'
} >"$doc/copyright"
install -D -t "$root/DEBIAN" deploy/debian/{postinst,prerm,postrm}
# Debian sorts 1.0.0~rc1 before 1.0.0, and 1.0.0-rc1 after it.
sed "s/@VERSION@/${version//-/\~}/; s/@ARCH@/$arch/; s/@SIZE@/$(du -sk --apparent-size "$root/usr" | cut -f1)/" deploy/debian/control >"$root/DEBIAN/control"
(cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "dist/$package" >/dev/null

(cd dist && sha256sum -- "$tarball.tar.gz" "$package" >SHA256SUMS)
