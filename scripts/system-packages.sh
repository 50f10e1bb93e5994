#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that the named groups need and this machine lacks.
# Usage: system-packages.sh {compiler|image|erofs|redis|browser|curl|venv|node}...
source "$(dirname "$0")/lib.sh"
PATH=$PATH:/usr/sbin:/sbin

# Taken first, so that a second run sees what the first installed.
hold_lock apt
missing=()

# need COMMAND PACKAGE
need() { have "$1" || missing+=("$2"); }

is_ubuntu() { grep -Eqs '^ID(_LIKE)?=.*ubuntu' /etc/os-release; }

need_browser() {
	if ! is_ubuntu; then
		need chromium chromium
		need chromedriver chromium-driver
	elif ! have chromium || ! have chromedriver; then
		# Ubuntu ships Chromium only as a snap, which is not ours to install.
		say "The browser tests need chromium and chromedriver on PATH. On Ubuntu:"
		say "  sudo snap install chromium && sudo snap alias chromium.chromedriver chromedriver"
	fi
}

for group in "$@"; do
	case $group in
	compiler)
		need gcc gcc
		# The race detector links against the C library.
		[[ -f /usr/include/stdlib.h ]] || missing+=(libc6-dev)
		;;
	image)
		compgen -G '/usr/share/keyrings/debian-archive-keyring.*' >/dev/null || missing+=(debian-archive-keyring)
		;;
	erofs) need fsck.erofs erofs-utils ;;
	redis) need redis-server redis-server ;;
	browser) need_browser ;;
	deploy) need mmdebstrap mmdebstrap; need podman podman; need runc runc; need qemu-system-x86_64 qemu-system-x86; need systemd-analyze systemd ;;
	curl)
		need curl curl
		need jq jq
		;;
	node)
		need node nodejs
		need npm npm
		;;
	venv)
		python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
		;;
	*) die "unknown package group: $group" ;;
	esac
done
((${#missing[@]})) || exit 0
mapfile -t missing < <(printf '%s\n' "${missing[@]}" | sort -u)

have apt-get || die "this machine has no apt-get; install its equivalents of: ${missing[*]}"
as_root=()
if ((EUID != 0)); then
	have sudo || die "sudo is not installed; as root, run: apt-get install ${missing[*]}"
	as_root=(sudo)
fi

say "Installing system packages${as_root:+ with sudo}: ${missing[*]}"
apt_get() {
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 "$@" >/dev/null 9>&-
}
# One broken third-party source fails the update, though the lists that matter arrived.
apt_get update || say "apt-get update reported errors; trying the install anyway"
apt_get install -y --no-install-recommends "${missing[@]}"
