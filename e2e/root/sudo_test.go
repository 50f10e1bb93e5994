package root_test

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestSudo(t *testing.T) {
	g := harness.Shared(t)
	g.Call(t, "POST", "/api/kernels", object{"env": object{"KERNEL_SUDO": "maybe"}}).Expect(400, "KERNEL_SUDO")
	id := g.Own(t, g.Call(t, "POST", "/api/kernels", object{"env": object{"KERNEL_SUDO": "true"}}).Expect(201).Object()["id"].(string))
	s := handle(t, g, id)
	for _, c := range [][2]string{
		{`sudo id; id -un`, "uid=0(root) gid=0(root) groups=0(root)\nuser"},
		{`A=1 sudo -nH B=2 sh -c 'echo "$A,$B,$HOME,$SUDO_USER"'; A=1 sudo -E sh -c 'echo $A $HOME'`, ",2,/root,user\n1 /home/user"},
		{`sudo -i pwd; sudo -s echo '$USER' 'a  b'; echo 'echo $0' | sudo -i`, "/root\nroot a  b\n-bash"},
		{`echo kept | sudo -S tee /etc/note >/dev/null; cat /etc/note; sudo sh -c 'exit 7'; echo $?`, "kept\n7"},
		{`echo 'postgres:*:70:70::/var:/bin/sh' | sudo tee -a /etc/passwd >/dev/null; sudo -u postgres sh -c 'id -un; echo $HOME; sudo id; :' 2>&1`, "postgres\n/var\nsudo: postgres may not use sudo; only user and root may"},
		{`echo id -un | sudo su; sudo su - postgres -c pwd; sudo runuser -u postgres -- id -un; sudo sudo -u '#33' id -un`, "root\n/var\npostgres\nwww-data"},
		{`sudo sh -c 'echo >/tmp/up; exec sleep 99' & until [ -e /tmp/up ]; do sleep .01; done; kill $!; wait $! 2>/dev/null; echo $?`, "143"},
		{`sleep 99 & sudo kill $!; wait $! 2>/dev/null; echo $?; sudo -v && sudo -k && sudo missing 2>&1; echo $?`, "143\nsudo: missing: command not found\n1"},
	} {
		expect(t, s, c[0], c[1])
	}

	terminal := must(s.OpenTerminal(t.Context(), nil))(t)
	defer func() { _ = terminal.Close() }()
	must(terminal.Write([]byte("sudo -i sh -c 'tty; echo $((6*7))$(id -un) >/dev/tty'; exit\n")))(t)
	harness.Contains(t, string(must(io.ReadAll(terminal))(t)), "/dev/pts/", "42root")

	socket := g.Connect(t, id)
	socket.Expect("who = !sudo id -un\nwho", "['root']")
	cell := socket.Execute("import subprocess; subprocess.run(['sudo', 'sh', '-c', 'echo up; exec sleep 999'])")
	socket.UntilType("stream")
	g.Call(t, "POST", "/v1/sessions/"+id+"/interrupt", nil)
	harness.Contains(t, socket.Await(cell).Error, "KeyboardInterrupt")
	harness.Eventually(t, "root's process ends", func() bool { code, _ := run(t, s, "pgrep -x sleep"); return code == 1 })

	// A fork keeps sudo, and a publication gives it only to a session that asks.
	expect(t, handle(t, g, forkOf(t, g, id)), "sudo cat /etc/note", "kept")
	g.Call(t, "POST", "/v1/sessions/"+id+"/publish", object{"name": "with-sudo"}).Expect(201)
	expectFailure(t, handle(t, g, g.Session(t, object{"image": "with-sudo"})), "cat /etc/note; sudo id", "kept", "--sudo", `"sudo": true`)
	expect(t, handle(t, g, g.Session(t, object{"image": "with-sudo", "sudo": true})), "sudo id -u", "0")
}

func TestCallersRoot(t *testing.T) {
	g := harness.Shared(t)
	id := g.Session(t, nil)
	path, s := "/v1/sessions/"+id, handle(t, g, id)
	root := s.As("root")
	// What code plants for the user is not for root.
	expect(t, s, `printf '#!/bin/sh\necho planted' >~/.local/bin/whoami; chmod +x ~/.local/bin/whoami; whoami`, "planted")
	expect(t, root, "whoami; bash -lc whoami; sudo whoami; echo $HOME", "root\nroot\nroot\n/root")
	expectFailure(t, s, "sudo id", "made without sudo")

	must(root.Upload(t.Context(), "~/secret", strings.NewReader("of root"), nil))(t)
	expect(t, root, "stat -c %U /root/secret", "root")
	g.Call(t, "GET", path+"/files?path=/root/secret", nil).Expect(403)
	g.Call(t, "GET", path+"/files?path=/root/secret&user=root", nil).Expect(200, "of root")
	g.Call(t, "GET", path+"/files/stat?user=postgres", nil).Expect(400, "sudo -u")
	g.Call(t, "GET", path+"/files/list?path=/.cellblock/host&user=root", nil).Expect(403)

	terminal := must(root.OpenTerminal(t.Context(), &client.TerminalOptions{Command: "whoami; cat"}))(t)
	defer func() { _ = terminal.Close() }()
	said := make([]byte, 4)
	must(io.ReadFull(terminal, said))(t)
	commands := must(s.Commands(t.Context()))(t)
	running := commands[len(commands)-1]
	if string(said) != "root" || running.User != "root" {
		t.Errorf("the terminal said %q, and is %+v", said, running)
	}
	expectFailure(t, s, "pkill -x cat; echo >/dev/pts/0", "not permitted", "Permission denied")

	// A session token can do no more than the session's code.
	token := "token " + g.Call(t, "POST", path+"/tokens", nil).Expect(201).Object()["token"].(string)
	g.Call(t, "POST", path+"/commands", object{"command": "id", "user": "root"}, "Authorization", token).Expect(403, "made with sudo")
	g.Call(t, "POST", path+"/commands/"+running.ID+"/input", "id\n", "Authorization", token).Expect(403)

	for want, args := range map[string][]string{
		"root\n": {"shell", "-u", "root", id, "whoami"}, "of root": {"cp", "-u", "root", id + ":~/secret", "-"},
		"0\n": {"exec", "--sudo", "print(__import__('subprocess').getoutput('sudo id -u'))"},
	} {
		cli := exec.CommandContext(t.Context(), harness.Binary(t), args...)
		cli.Env = append(os.Environ(), "CELLBLOCK_URL="+g.URL, "CELLBLOCK_TOKEN="+harness.Token)
		if got, err := cli.CombinedOutput(); string(got) != want {
			t.Errorf("%q gave %q, %v", args, got, err)
		}
	}
}
