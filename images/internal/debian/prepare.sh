# Gives a new root what every sandbox expects. Runs as root inside it.
set -eu

echo 'user:x:1000:1000::/home/user:/bin/bash' >>/etc/passwd
echo 'user:x:1000:' >>/etc/group
[ ! -e /etc/shadow ] || echo 'user:!:::::::' >>/etc/shadow
[ ! -e /etc/gshadow ] || echo 'user:!::' >>/etc/gshadow
install -d -o user -g user /home/user /workspace
install -d /.cellblock /.cellblock/guest /.cellblock/link

# A login shell resets PATH and does not read the image's environment.
cat >/etc/profile.d/cellblock.sh <<'END'
PATH="$HOME/.local/bin:$PATH"
export LANG="${LANG:-C.UTF-8}"
END
