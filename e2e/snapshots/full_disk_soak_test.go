//go:build soak

package snapshots_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// onSmallDisk puts a gateway's sandboxes, snapshots and journal on one small tmpfs,
// in a mount namespace of its own. It gives the way to that disk from outside.
func onSmallDisk(t *testing.T, g *harness.Gateway) string {
	t.Helper()
	disk := t.TempDir()
	holder := exec.Command("unshare", "--mount", "sh", "-ec", `mount -t tmpfs -o size=900m tmpfs "$1"
for name in sandboxes snapshots journal; do mkdir -p "$1/$name" "$2/$name"; mount --bind "$1/$name" "$2/$name"; done
echo; read -r _ || :`, "sh", disk, g.DataDir)
	stdin, inErr := holder.StdinPipe()
	stdout, outErr := holder.StdoutPipe()
	if err := errors.Join(inErr, outErr, holder.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = errors.Join(stdin.Close(), holder.Wait()) })
	if _, err := io.ReadFull(stdout, make([]byte, 1)); err != nil {
		t.Fatalf("mounting a small disk needs root: %v", err)
	}
	g.Via = []string{"nsenter", fmt.Sprintf("--mount=/proc/%d/ns/mnt", holder.Process.Pid)}
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, disk)
}

func fill(t *testing.T, disk string) (empty func()) {
	t.Helper()
	file, err := os.CreateTemp(disk, "filler")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for block := make([]byte, 4096); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	return func() { _ = os.Remove(file.Name()) }
}

func TestAFullHostDiskCostsNoState(t *testing.T) {
	g := harness.New(t)
	disk := onSmallDisk(t, g)
	g.Run(t)
	live, sleeping, unwanted := g.Session(t, nil), g.Session(t, nil), g.Session(t, nil)
	for _, id := range []string{live, sleeping, unwanted} {
		g.Connect(t, id).Run("x = 41; open('report.txt', 'w').write('kept')")
	}
	for _, id := range []string{sleeping, unwanted} {
		g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(200)
	}
	harness.Eventually(t, "both snapshots are packed", func() bool {
		packs, _ := filepath.Glob(disk + "/snapshots/*/packed")
		whole, _ := filepath.Glob(disk + "/snapshots/*/plain")
		return len(packs) == 2 && len(whole) == 1
	})
	const look = "x + 1, open('report.txt').read()"

	empty := fill(t, disk)
	socket := g.Connect(t, live)
	for range 2 {
		g.Call(t, "POST", "/v1/sessions/"+live+"/hibernate", nil).Expect(507, "runs on")
		socket.Expect(look, "(42, 'kept')")
	}
	harness.Contains(t, g.Connect(t, sleeping).Try("x").Error, "no room", "kept")
	g.Call(t, "POST", "/api/kernels/"+sleeping+"/restart", nil).Expect(507)

	socket.Run("y = '" + strings.Repeat("y", 8192) + "'") // more than the journal's last page takes
	socket.Run("1")
	count := func() int { entries, _ := os.ReadDir(disk + "/snapshots"); return len(entries) }
	g.Kill()
	empty()
	g.Run(t)
	g.Connect(t, live).Expect(look, "(42, 'kept')")

	empty = fill(t, disk)
	g.Connect(t, live).Run("y = '" + strings.Repeat("y", 8192) + "'")
	before := count()
	g.Call(t, "DELETE", "/v1/sessions/"+unwanted, nil).Expect(204)
	if count() != before-1 {
		t.Errorf("a delete left %d of %d snapshots", count(), before)
	}
	empty()
	socket = g.Connect(t, sleeping)
	socket.Expect(look, "(42, 'kept')")

	socket.Run("open('late', 'w').close()")
	empty = fill(t, disk)
	harness.Contains(t, socket.Try("import os; x = 0; os._exit(1)").Error, "exit code 1", "disk", "tries again")
	harness.Contains(t, socket.Try("1").Error, "tries again")
	empty()
	socket.Expect(look, "(42, 'kept')")
	socket.Run("open('late').close(); open('later', 'w').close()")
	empty = fill(t, disk)
	_, _ = g.Try(t, "POST", "/api/kernels/"+sleeping+"/restart", nil) // it may find room in the sandbox's own reserve
	empty()
	socket.Expect("'x' in dir(), open('later').read()", "(False, '')")
	g.Call(t, "POST", "/v1/sessions/"+live+"/hibernate", nil).Expect(200)
}

func TestDeletingAPublicationFreesAFullDisk(t *testing.T) {
	g := harness.New(t)
	disk := onSmallDisk(t, g)
	g.Run(t)
	author, writer := g.Session(t, nil), g.Session(t, nil)
	g.Connect(t, author).Run("x = 1")
	g.Call(t, "POST", "/v1/sessions/"+author+"/publish", object{"name": "unwanted"}).Expect(201)
	g.Call(t, "DELETE", "/v1/sessions/"+author, nil).Expect(204)
	packs := func() int { found, _ := filepath.Glob(disk + "/snapshots/*/packed"); return len(found) }
	harness.Eventually(t, "the snapshot is packed, and only the template is whole", func() bool {
		whole, _ := filepath.Glob(disk + "/snapshots/*/plain")
		return packs() == 1 && len(whole) == 1
	})

	defer fill(t, disk)()
	g.Connect(t, writer).Run("y = '" + strings.Repeat("y", 8192) + "'") // so that the journal can't be synced
	g.Call(t, "DELETE", "/v1/publications/unwanted", nil).Expect(204)
	if packs() != 0 {
		t.Error("the publication's snapshot is still there")
	}
}

func TestAFullDataDiskIsNamedAndStartsNoUnrecordedSession(t *testing.T) {
	g := harness.New(t, "--pool-memory=1GiB", "--pool-size=1", "--on-stop=hibernate")
	disk := onSmallDisk(t, g)
	g.Run(t)
	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	socket.Run("x = 41")
	harness.Eventually(t, "a warm kernel waits", func() bool { return g.Call(t, "GET", "/v1/node", nil).Object()["warm_kernels"] == 1.0 })

	empty := fill(t, disk)
	defer empty()
	answer := socket.Try("with open('large', 'wb') as f: f.write(b'x' * (64 << 20))")
	if harness.Contains(t, answer.Stderr, "data disk is full"); strings.Contains(answer.Stderr, "limit on disk") {
		t.Errorf("the session's limit is blamed: %s", answer.Stderr)
	}
	g.Call(t, "PUT", "/v1/sessions/"+id+"/files?path=upload", strings.Repeat("x", 1<<20)).Expect(507, "data disk is full")
	socket.Run("y = '" + strings.Repeat("y", 8192) + "'") // more than the journal's last page takes

	for range 2 { // a warm kernel, and then a new one
		g.Call(t, "POST", "/v1/sessions", nil).Expect(507, "data disk is full")
		defer fill(t, disk)() // with what the refused one has freed
	}
	g.Call(t, "GET", "/v1/sessions/"+id+"/history", nil).Expect(503, "data disk is full")
	g.StopAndFail(t)
	empty()
	g.Run(t)
	g.Connect(t, id).Expect("x + 1", "42")
}
