package root_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// makeRepository runs in a session, whose dpkg is sure to be there. The package has an account, a
// private file of that account's, and a setgid folder.
const makeRepository = `set -e; cd /tmp; mkdir -p tiny/DEBIAN tiny/usr/bin
printf 'Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: Nobody\nDescription: tiny\n' >tiny/DEBIAN/control
printf '#!/bin/sh\necho 42\n' >tiny/usr/bin/tiny
printf '#!/bin/sh -e\necho "tiny:*:70:70::/:" >>/etc/passwd; install -d -o tiny -m 2750 /var/lib/tiny; echo mine >/var/lib/tiny/data\n' >tiny/DEBIAN/postinst
chmod 755 tiny/usr/bin/tiny tiny/DEBIAN/postinst; dpkg-deb --root-owner-group -Znone -b tiny tiny.deb
(cat tiny/DEBIAN/control; echo "Filename: tiny.deb"; echo "Size: $(wc -c <tiny.deb)"; echo "SHA256: $(sha256sum <tiny.deb | cut -c-64)") >Packages`

const (
	probePackage = "tiny; stat -c '%U %a' /var/lib/tiny; cat /var/lib/tiny/data; dpkg-query -W -f '${Status}\n' tiny; ls /usr/bin/tac /usr/bin/rev /etc/issue 2>/dev/null; :"
	wantPackage  = "42\ntiny 2750\nmine\ninstall ok installed\n/usr/bin/rev"
)

func TestAPackageLasts(t *testing.T) {
	dir := t.TempDir()
	mirror := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer mirror.Close()
	config := "[profiles.hard]\nhardened = true\n[profiles.default]\nallow = ['" + mirror.Listener.Addr().String() + "']\nprivate = ['127.0.0.1']\n"
	g := harness.New(t, "--config", configure(t, t.TempDir(), config))
	g.Env = []string{"CELLBLOCK_DEBIAN_MIRROR=deb [trusted=yes] " + strings.Replace(mirror.URL, "127.0.0.1", "me:password@127.0.0.1.ip.cellblock", 1) + " ./"}
	g.Run(t)
	for _, profile := range []string{"strict", "hard"} {
		g.Call(t, "POST", "/v1/sessions", object{"profile": profile, "sudo": true}).Expect(403, "neither root nor sudo")
	}
	id := g.Session(t, object{"sudo": true})
	path, s := "/v1/sessions/"+id, handle(t, g, id)
	expect(t, s, "("+makeRepository+") >/dev/null", "")
	for _, name := range []string{"tiny.deb", "Packages"} {
		check(t, os.WriteFile(filepath.Join(dir, name), g.Call(t, "GET", path+"/files?path=/tmp/"+name, nil).Expect(200).Body, 0o600))
	}

	socket := g.Connect(t, id)
	harness.Contains(t, socket.Run("!sudo apt-get update && sudo apt-get install -y tiny").Stdout, "Setting up tiny")
	expect(t, s, "! grep -r password /etc/apt && sudo mv /usr/bin/tac /usr/bin/rev && sudo rm /etc/issue && echo a | rev", "a")
	lasts := func(what, id string) {
		t.Helper()
		t.Run(what, func(t *testing.T) { expect(t, handle(t, g, id).As("root"), probePackage, wantPackage) })
	}
	g.Call(t, "POST", path+"/checkpoints", nil).Expect(201)
	lasts("in a fork", forkOf(t, g, id))
	g.Call(t, "POST", path+"/restart", nil).Expect(200)
	lasts("after a restart", id)

	// A crash restores the checkpoint, and brings it the files as they are now.
	g.Call(t, "POST", path+"/checkpoints", nil).Expect(201)
	expect(t, s, "sudo sh -c 'echo later >/etc/later; chown 33:34 /etc/later'", "")
	g.Connect(t, id).Try("import os; os._exit(1)")
	expect(t, s, "stat -c %u:%g /etc/later", "33:34")
	lasts("after a crash", id)

	// Other limits need another sandbox.
	g.Stop(t)
	configure(t, filepath.Dir(g.Args[len(g.Args)-1]), config+"memory = '1GiB'\n")
	g.Run(t)
	g.Call(t, "POST", path+"/restart", nil).Expect(200)
	expect(t, s, "grep -o 1048576 /proc/meminfo; sudo cat /etc/later", "1048576\nlater")
	lasts("in a new sandbox", id)

	g.Stop(t)
	configure(t, filepath.Dir(g.Args[len(g.Args)-1]), config+"root = false\n")
	g.Run(t)
	expectFailure(t, s, "tiny; sudo id", "42", "neither root nor sudo")
	g.Call(t, "POST", path+"/commands", object{"command": "id", "user": "root"}).Expect(403, "root = true")
	g.Call(t, "GET", path, nil).Expect(200, `"sudo":false`)
}
