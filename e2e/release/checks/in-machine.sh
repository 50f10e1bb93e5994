#!/usr/bin/env bash
# What systemd.sh runs at each boot of its virtual machine.
set -Eeuo pipefail
trap 'echo "failed at line $LINENO"; journalctl --no-pager -n 40 -b -u "cellblock*"; tail /var/tmp/*.log; systemd-cgls --no-pager; cat /run/bundle/log' ERR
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

# from_shell USER ARGUMENT... runs cellblock in the cgroup of a shell: a login session's, or for root a plain service's.
from_shell() {
	local login=()
	[[ $1 == root ]] || login=(--uid="$1" -p PAMName=login)
	systemd-run --quiet --collect "${login[@]}" -E CELLBLOCK_DATA_DIR -E AWS_ACCESS_KEY_ID=id -E AWS_SECRET_ACCESS_KEY=key \
		sh -c "cellblock ${*:2} >>/var/tmp/$1.log 2>&1; echo ended >>/var/tmp/$1.log"
}
cgroup_of() { echo "/sys/fs/cgroup$(cut -d: -f3 "/proc/$(pgrep -f "$1")/cgroup")"; }

by_hand() {
	local user=$1 serve=(serve --pool-memory=0 --auto-checkpoint-after=0) scope
	export CELLBLOCK_DATA_DIR=/var/tmp/$user
	mkdir "$CELLBLOCK_DATA_DIR"
	cp -al /var/lib/cellblock/images "$CELLBLOCK_DATA_DIR"
	chown -R "$user:" "$CELLBLOCK_DATA_DIR"

	echo "As $user, doctor finds every limit"
	from_shell "$user" doctor
	await grep -q ended "/var/tmp/$user.log"
	[[ $(<"/var/tmp/$user.log") == *'can run sessions'* ]]

	echo "A gateway that a shell starts limits its sessions"
	from_shell "$user" "${serve[@]}"
	await cellblock ls
	scope=$(dirname "$(cgroup_of '^cellblock serve')")
	[[ $scope == */cellblock-*.scope ]]
	session=$(cellblock new --keep-awake --memory 1GiB)
	cellblock exec -s "$session" 'n = 0'
	[[ $(cat "$scope"/cellblock-*-*/memory.max) == $((1 << 30)) && $(cat "$scope"/cellblock-*-*/cpu.max) != max* ]]

	echo "After a crash the next one joins the sandbox in its scope"
	kill -KILL "$(pgrep -f '^cellblock serve')"
	await sh -c '! pgrep -f "^/bin/sh .*cellblock-stand-in$"'
	from_shell "$user" "${serve[@]}"
	await cellblock ls
	[[ $(cgroup_of '^cellblock serve') == "$scope/cellblock-gateway" ]]
	count_is 1

	echo "Stopping the shell's unit hibernates the session, and the scope ends"
	systemctl stop "$(basename "$(cgroup_of '^/bin/sh .*cellblock-stand-in$')")"
	[[ -z $(ls "$CELLBLOCK_DATA_DIR/sandboxes") && $(<"/var/tmp/$user.log") != *"can't have a"* ]]
	await test ! -d "$scope"
}

# node_has_watchdog starts a node if none runs, as the first may find the bucket not yet ready.
node_has_watchdog() {
	pgrep -f 'cellblock serve' ||
		from_shell root serve --redis redis://127.0.0.1 --s3 "'s3://check?endpoint=http://127.0.0.1:8333'" --cluster-listen 127.0.0.1:8891
	pgrep -f '^cellblock watchdog'
}

as_a_node() {
	echo "A cluster's node gets a scope, with its watchdog in it"
	export CELLBLOCK_DATA_DIR=/var/tmp/node
	systemd-run --quiet redis-server --save ''
	systemd-run --quiet -E AWS_ACCESS_KEY_ID=id -E AWS_SECRET_ACCESS_KEY=key weed server -s3 -ip=127.0.0.1 -dir=/var/tmp -s3.port.iceberg=0 -master.telemetry=false \
		-volume.max=64 -volume.minFreeSpace=1GiB
	await bash -c 'redis-cli ping && : </dev/tcp/127.0.0.1/8333'
	await node_has_watchdog
	local leaf
	leaf=$(cgroup_of '^cellblock watchdog')
	[[ $leaf == */cellblock-*.scope/cellblock-gateway && $(<"$leaf/../cgroup.subtree_control") == cpu*memory* ]]
	kill -KILL "$(pgrep -f '^cellblock serve')"
}

third_boot() {
	dpkg --install /root/cellblock.deb >/dev/null
	systemctl disable --now cellblock
	useradd --create-home alice
	by_hand alice
	by_hand root
	as_a_node
}

"${BOOT}_boot"
echo "The $BOOT boot passed"
