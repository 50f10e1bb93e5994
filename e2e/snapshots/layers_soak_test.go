//go:build soak

package snapshots_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
)

const growData = "more = random.Random(1).randbytes(30 << 20) * 12; both = zlib.crc32(more, wanted)"

// stages of a save, by the file that appears in the snapshots' folder.
var stages = []struct{ name, file string }{
	{"writing the layer", ".scratch/*/pages"},
	{"the layer is in place", ".layers/*/pages"},
	{"writing the checkpoint", ".scratch/*/plain/pages.img"},
	{"flushing", ".scratch/*/attachment"},
	{"published", "[^.]*/manifest"},
}

// saveUntil asks for a checkpoint, and calls interrupt once that has made a file of the pattern.
func saveUntil(t *testing.T, g *harness.Gateway, id, pattern string, interrupt func()) {
	t.Helper()
	pattern = filepath.Join(g.DataDir, "snapshots", pattern)
	before, _ := filepath.Glob(pattern)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = g.Try(t, "POST", "/v1/sessions/"+id+"/checkpoints", object{"name": "cut"})
	}()
	for deadline := time.Now().Add(harness.Patience); ; { // without a rest, since a stage can last a millisecond
		now, _ := filepath.Glob(pattern)
		if slices.ContainsFunc(now, func(path string) bool { return !slices.Contains(before, path) }) {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("nothing like %s appeared", pattern)
		}
	}
	interrupt()
	<-ended
}

// killSentry ends that of the gateway's only sandbox.
func killSentry(t *testing.T, g *harness.Gateway) func() {
	t.Helper()
	for _, trace := range g.Traces(g.Entries("sandboxes")...) {
		if command, _ := os.ReadFile(trace); strings.HasPrefix(string(command), "runsc-sandbox") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(trace)))
			return func() { _ = syscall.Kill(pid, syscall.SIGKILL) }
		}
	}
	t.Fatal("the sandbox has no Sentry")
	return nil
}

func TestAKillAtEachStageOfALayerLosesNothingThatWasSaved(t *testing.T) {
	g := harness.Start(t, "--auto-checkpoint-after=0")
	for _, stage := range stages {
		t.Run(stage.name, func(t *testing.T) {
			id := g.Session(t, nil)
			route, socket := "/v1/sessions/"+id, g.Connect(t, id)
			saveData(t, g, socket)
			socket.Run(growData)
			saveUntil(t, g, id, stage.file, g.Kill)
			g.Run(t)
			socket = g.Connect(t, id)
			g.Call(t, "POST", route+"/hibernate", nil).Expect(200)
			socket.Expect("zlib.crc32(more, zlib.crc32(data)) == both", "True")
			socket.Run("%rollback data")
			socket.Expect(isWhole+", 'more' in dir()", "(True, False)")

			socket.Run(growData)
			harness.Eventually(t, "one sandbox is left", func() bool { return len(g.Entries("sandboxes")) == 1 })
			old := g.Entries("sandboxes")[0]
			saveUntil(t, g, id, stage.file, killSentry(t, g))
			harness.Eventually(t, "the session has another sandbox", func() bool { return !slices.Contains(g.Entries("sandboxes"), old) })
			answer := socket.Run(isWhole)
			if harness.Contains(t, answer.Stderr, "its sandbox ended"); answer.Result != "True" {
				t.Errorf("after the crash: %+v", answer)
			}
			socket.Run("%rollback data")
			socket.Expect(isWhole, "True")

			g.Call(t, "DELETE", route, nil).Expect(204)
			harness.Eventually(t, "only the template's layer is left", func() bool { return len(layersOf(g)) == 1 })
		})
	}
}

func TestADiskThatFillsDuringALayerCostsNoState(t *testing.T) {
	g := harness.New(t)
	disk := onSmallDisk(t, g)
	g.Run(t)
	id := g.Session(t, nil)
	route, socket := "/v1/sessions/"+id, g.Connect(t, id)
	socket.Run(makeData + "\n%checkpoint data")
	socket.Run("more = os.urandom(1 << 20) * 800; both = zlib.crc32(more, wanted)")
	g.Call(t, "POST", route+"/checkpoints", nil).Expect(507, "disk is full", "runs on")
	socket.Expect("zlib.crc32(more, zlib.crc32(data)) == both", "True")
	var room syscall.Statfs_t
	harness.Eventually(t, "the disk has room again", func() bool {
		return syscall.Statfs(disk, &room) == nil && int64(room.Bavail)*room.Bsize > 200<<20
	})
	socket.Run("%rollback data")
	socket.Expect(isWhole+", 'more' in dir()", "(True, False)")
}

func TestAStepNeverFillsTheDisk(t *testing.T) {
	g := harness.New(t, "--auto-checkpoint-after=1h")
	disk := onSmallDisk(t, g)
	g.Run(t)
	for _, code := range []string{"open('large', 'wb').write(os.urandom(1 << 20) * 250)", "large = os.urandom(1 << 20) * 900"} {
		id, logged := g.Session(t, nil), len(g.Log())
		socket := g.Connect(t, id)
		socket.Run("import os; " + code)
		harness.Eventually(t, "the step is refused", func() bool { return strings.Contains(g.Log()[logged:], "to spare") })
		var room syscall.Statfs_t
		if err := syscall.Statfs(disk, &room); err != nil || int64(room.Bavail)*room.Bsize < 200<<20 {
			t.Errorf("%d blocks are free, or %v", room.Bavail, err)
		}
		socket.Run("1")
		harness.Contains(t, socket.Try("%undo").Error, "disk")
		g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
	}
}
