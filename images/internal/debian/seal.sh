# Strips the root at $1 of the host's traces and of all ways to gain privilege.
# Runs outside it, once nothing is mounted there.
set -eu
cd "$1"

# mmdebstrap copies the first two from the host; the apt files name the host's mirror.
rm -rf etc/resolv.conf etc/hostname etc/hosts etc/apt/sources.list etc/apt/sources.list.d \
	etc/apt/apt.conf.d/*mmdebstrap
: >etc/resolv.conf
echo cellblock >etc/hostname
printf '127.0.0.1\tlocalhost cellblock\n::1\tlocalhost ip6-localhost ip6-loopback\n' >etc/hosts

find dev -xdev -mindepth 1 -delete
find var/log -xdev -type f -delete
find . -xdev ! -type l -perm /6000 -exec chmod ug-s {} +
chmod 755 .
