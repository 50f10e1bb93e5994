package snapshots_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// damageNew flips a byte in the largest file of each snapshot that isn't in before.
func damageNew(t *testing.T, g *harness.Gateway, before []string) {
	t.Helper()
	for _, id := range g.Entries("snapshots") {
		if slices.Contains(before, id) {
			continue
		}
		var largest []byte
		var largestPath string
		_ = filepath.WalkDir(filepath.Join(g.DataDir, "snapshots", id), func(path string, _ fs.DirEntry, _ error) error {
			if content, _ := os.ReadFile(path); len(content) > len(largest) {
				largest, largestPath = content, path
			}
			return nil
		})
		largest[len(largest)/2] ^= 1
		if err := os.WriteFile(largestPath, largest, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestADamagedSnapshotIsRefusedAndCostsNothingElse(t *testing.T) {
	g := harness.Start(t)
	id, templates := g.Session(t, nil), g.Entries("snapshots")
	path := "/v1/sessions/" + id
	g.Connect(t, id).Run("x = 1\n%checkpoint bad")
	g.Stop(t) // so that nothing is being packed
	damageNew(t, g, templates)
	g.Run(t)
	socket := g.Connect(t, id)
	socket.Run("x = 2")
	g.Call(t, "POST", path+"/rollback", object{"checkpoint": "bad"}).Expect(500, "damaged", "as it was")
	g.Call(t, "POST", path+"/fork", object{"checkpoint": "bad", "count": 2}).Expect(500, "damaged")
	socket.Expect("x", "2")
	if sessions := g.Call(t, "GET", "/v1/sessions", nil).Object()["sessions"].([]any); len(sessions) != 1 || len(g.Entries("sandboxes")) != 1 {
		t.Fatalf("a failed fork left %v", sessions)
	}

	socket.Run("%checkpoint good")
	sound := g.Entries("snapshots")
	g.Call(t, "POST", path+"/hibernate", nil).Expect(200)
	g.Stop(t)
	damageNew(t, g, sound)
	g.Run(t)
	socket = g.Connect(t, id)
	harness.Contains(t, socket.Try("x").Error, "could not wake", "damaged", "Roll back")
	g.Call(t, "POST", path+"/rollback", object{"checkpoint": "good"}).Expect(200)
	socket.Expect("x", "2")
}

func TestAFullQuotaLeavesTheSessionRunningAndFailsAStop(t *testing.T) {
	g := harness.Start(t, "--on-stop=hibernate", "--snapshot-quota=200MiB", "--auto-checkpoint-after=1s")
	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	socket.Run("ballast = b'x' * (150 << 20)")
	harness.Eventually(t, "the failed automatic checkpoint is told", func() bool {
		return strings.Contains(g.Call(t, "GET", "/v1/sessions/"+id, nil).Text(), "could not be saved automatically")
	})
	for _, action := range []string{"checkpoints", "hibernate", "fork"} {
		g.Call(t, "POST", "/v1/sessions/"+id+"/"+action, nil).Expect(507, "quota", "runs on")
		socket.Expect("len(ballast) >> 20", "150")
	}
	harness.Contains(t, socket.Try("%checkpoint").Error, "quota")
	if left := g.Entries("snapshots"); len(left) != 1 {
		t.Fatalf("snapshots %v", left)
	}
	g.StopAndFail(t)
	harness.Contains(t, g.Log(), "not every session was saved (1 failed)", id)
	g.Run(t)
	g.Connect(t, id).Expect("len(ballast) >> 20", "150")
}

// anotherGVisor is this gVisor with a byte added to a helper, which makes it
// another version to the gateway.
func anotherGVisor(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "libexec")
	if out, err := exec.Command("sh", "-c", `cp -r "$0" "$1" && echo >> "$1/gvisor-bin/gvisor-proc-umounter"`, os.Getenv("CELLBLOCK_LIBEXEC"), dir).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	return dir
}

func TestAnUpgradeStrandsNoSessionAndTheOldGVisorCanBeRetired(t *testing.T) {
	g := harness.Start(t)
	woken, sleeping := g.Session(t, nil), g.Session(t, nil)
	for _, id := range []string{woken, sleeping} {
		g.Connect(t, id).Run("x = 41; open('report.txt', 'w').write('kept')\n%checkpoint old")
		g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(200)
	}
	runtimes := func() []any { return g.Call(t, "GET", "/v1/runtimes", nil).Expect(200).Object()["runtimes"].([]any) }
	old := runtimes()[0].(object)["gvisor"].(string)
	g.Call(t, "POST", "/v1/runtimes/"+old+"/retire", nil).Expect(409, "current")
	g.Stop(t)
	g.Env = []string{"CELLBLOCK_LIBEXEC=" + anotherGVisor(t)}
	g.Run(t)
	g.Connect(t, woken).Expect("x + 1", "42")
	if listed := runtimes(); len(listed) != 2 || listed[1].(object)["gvisor"] != old || len(listed[1].(object)["sessions"].([]any)) != 2 {
		t.Fatalf("runtimes %v", listed)
	}

	g.Call(t, "POST", "/v1/runtimes/"+old+"/retire", nil).Expect(204)
	if listed := runtimes(); len(listed) != 1 || slices.Contains(g.Entries("runtimes"), old) {
		t.Fatalf("after retiring: %v, and on disk %v", listed, g.Entries("runtimes"))
	}
	if state := g.State(t, sleeping); state != "hibernated" {
		t.Errorf("the sleeping session is %s", state)
	}
	for _, id := range []string{woken, sleeping} {
		answer := g.Connect(t, id).Run("'x' in dir(), open('report.txt').read()")
		if harness.Contains(t, answer.Stderr, "retired"); answer.Result != "(False, 'kept')" || g.History(t, id)[0].Code[:6] != "x = 41" {
			t.Errorf("after retiring: %+v", answer)
		}
	}
}
