#!/usr/bin/env bash
# What systemd.sh runs at each boot of its virtual machine.
set -Eeuo pipefail
trap 'echo "failed at line $LINENO"; journalctl --no-pager -n 40 -b -u "cellblock*"; cat /run/bundle/log' ERR
export CELLBLOCK_DATA_DIR=/var/lib/cellblock
group=/sys/fs/cgroup/system.slice/cellblock-sandboxes.service

await() {
	local deadline=$((SECONDS + 900))
	until "$@" >/dev/null 2>&1; do
		((SECONDS < deadline))
		sleep 3
	done
}
# count_is N adds to a variable that no checkpoint holds.
count_is() { [[ $(cellblock exec -s "$session" 'n += 1; print(n)') == "$1" ]]; }
# keeps_sandbox COMMAND... checks that the session is in the same cgroup under another gateway.
keeps_sandbox() {
	local gateway before
	gateway=$(systemctl show -P MainPID cellblock) before=$(stat -c '%n %i' $group/cellblock-*/memory.max)
	"$@"
	await cellblock ls
	[[ $(systemctl show -P MainPID cellblock) != "$gateway" && $(stat -c '%n %i' $group/cellblock-*/memory.max) == "$before" ]]
}

first_boot() {
	echo "Linux $(uname -r), $(systemctl --version | head -1), $(stat -fc %T /sys/fs/cgroup)"
	dpkg --install /root/cellblock.deb >/dev/null
	mkdir -p /etc/cellblock
	printf 'auto_checkpoint_after = "0"\npool_memory = "0"\n' >/etc/cellblock/cellblock.toml
	systemctl enable --now cellblock
	await cellblock ls

	session=$(cellblock new --keep-awake)
	echo "$session" >/root/session
	cellblock exec -s "$session" 'n = 0'
	echo "A restart keeps the sandbox"
	keeps_sandbox systemctl restart cellblock
	count_is 1
	echo "So does a crash"
	keeps_sandbox systemctl kill --kill-whom=main --signal=KILL cellblock
	count_is 2
	echo "So does an upgrade"
	keeps_sandbox dpkg --install /root/cellblock.deb
	count_is 3

	echo "A stop hibernates it"
	systemctl stop cellblock
	await test ! -d $group
	systemctl start cellblock
	await cellblock ls
	count_is 4

	echo "The journal has the log, and not the token"
	log=$(journalctl -u cellblock)
	[[ $log == *msg=stopping* && $log != *Warning:* && $(journalctl) != *"$(<$CELLBLOCK_DATA_DIR/token)"* ]]
}

# in_container runs the image's entry point as a runtime would: with a cgroup namespace, read-only
# cgroups and the chart's capabilities. Its root is this machine's.
in_container() {
	mkdir -p /run/bundle/rootfs && cd /run/bundle
	mount --bind / rootfs
	runc spec
	jq --argjson names "$(</root/capabilities.json)" --arg data $CELLBLOCK_DATA_DIR '
		.process += {terminal: false, args: ["tini", "--", "/root/entrypoint.sh", "serve", "--pool-memory=0"], rlimits: []}
		| .process.env += ["CELLBLOCK_DATA_DIR=" + $data]
		| .process.capabilities = ($names | map("CAP_" + .) | {bounding: ., effective: ., permitted: .})
		| .mounts += [{source: $data, destination: $data, type: "bind", options: ["bind"]}]' config.json >changed.json
	mv changed.json config.json
	runc --systemd-cgroup run --detach node </dev/null >/run/bundle/log 2>&1
	await runc exec node cellblock ls
	[[ $(runc exec node cellblock exec -s "$session" 'n += 1; print(n)') == 6 ]]
	[[ $(runc exec node sh -c 'cat /sys/fs/cgroup/cellblock-*-*/memory.max') == $((4 << 30)) ]]
	runc kill node TERM
	await sh -c 'runc state node | grep -q stopped'
	runc delete node
}

second_boot() {
	echo "The shutdown hibernated the session"
	session=$(</root/session)
	await cellblock ls
	count_is 5
	echo "It wakes in a container too"
	systemctl stop cellblock
	in_container
	systemctl start cellblock
	await cellblock ls
	count_is 7
	/root/workload.sh
	echo "A purge ends every sandbox, and keeps the data"
	dpkg --purge cellblock
	await test ! -d $group
	[[ -d $CELLBLOCK_DATA_DIR/snapshots && ! -e /usr/libexec/cellblock ]]
}

[[ -f /root/session ]] && boot=second || boot=first
${boot}_boot
echo "The $boot boot passed"
