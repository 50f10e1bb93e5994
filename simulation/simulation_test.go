package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
)

var (
	histories = flag.Int("histories", 1000, "how many histories to run")
	first     = flag.Int("first", 1, "the seed of the first history")
	seed      = flag.Int("seed", 0, "run only this history, and print all of its trace")
	stride    = flag.Int("stride", 0, "be one of that many worker processes")
)

const (
	// shownLines is how much of a failed history's trace is printed unasked.
	shownLines = 60
	// enoughHistories reach all that there is to reach.
	enoughHistories = 1000
)

func TestMain(m *testing.M) {
	// A history is one chain of goroutines that wake each other, which a second core only slows.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(1000)
	os.Exit(m.Run())
}

func play(t *testing.T, dir string, seed int) *history {
	h := &history{
		dir: filepath.Join(dir, "history"), random: rand.New(rand.NewPCG(uint64(seed), 0)),
		reached: map[string]int{}, claims: map[string]*claim{},
	}
	defer os.RemoveAll(h.dir)
	defer func() {
		if blocked := recover(); blocked != nil && h.failure == "" {
			var stacks bytes.Buffer
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a buffer takes all
			h.failure = fmt.Sprintf("no goroutine leaks: %v\n%s", blocked, &stacks)
		}
	}()
	// The label shows in the stack of a panic.
	pprof.Do(context.Background(), pprof.Labels("seed", fmt.Sprint(seed)), func(context.Context) {
		synctest.Test(t, func(t *testing.T) {
			cryptotest.SetGlobalRandom(t, uint64(seed))
			h.play()
		})
	})
	return h
}

// A report is what a worker has found.
type report struct {
	Reached  map[string]int
	Failures []failure
}

type failure struct {
	Seed          int
	Message, Tail string
}

// TestSimulation has a process for each core, since a seeded crypto/rand is a whole process's.
func TestSimulation(t *testing.T) {
	switch {
	case *seed != 0:
		h := play(t, t.TempDir(), *seed)
		if t.Log("\n" + strings.Join(h.tell(true), "\n")); h.failure != "" {
			t.Fatal(h.failure)
		}
		return
	case *stride != 0:
		work(t)
		return
	}
	reports := make([]report, runtime.NumCPU())
	var workers sync.WaitGroup
	for i := range reports {
		workers.Go(func() {
			worker := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSimulation$", "-test.timeout="+flag.Lookup("test.timeout").Value.String(),
				fmt.Sprint("-first=", *first+i), fmt.Sprint("-histories=", *histories-i), fmt.Sprint("-stride=", len(reports)))
			worker.Env = append(os.Environ(), "GODEBUG=tracebacklabels=1")
			output, err := worker.CombinedOutput()
			if err != nil || json.NewDecoder(bytes.NewReader(output)).Decode(&reports[i]) != nil {
				t.Errorf("a worker has failed (%v); the label of its goroutines is the seed:\n%s", err, output)
			}
		})
	}
	workers.Wait()
	judge(t, reports)
}

func work(t *testing.T) {
	r, dir := report{Reached: map[string]int{}}, t.TempDir()
	for seed := *first; seed < *first+*histories; seed += *stride {
		h := play(t, dir, seed)
		for what, count := range h.reached {
			r.Reached[what] += count
		}
		if h.failure != "" {
			f := failure{Seed: seed, Message: h.failure}
			if len(r.Failures) == 0 {
				lines := h.tell(true)
				f.Tail = strings.Join(lines[max(0, len(lines)-shownLines):], "\n")
			}
			r.Failures = append(r.Failures, f)
		}
	}
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		t.Fatal(err)
	}
}

func judge(t *testing.T, reports []report) {
	reached := map[string]int{}
	var failures []failure
	for _, r := range reports {
		for what, count := range r.Reached {
			reached[what] += count
		}
		failures = append(failures, r.Failures...)
	}
	if slices.SortFunc(failures, func(a, b failure) int { return a.Seed - b.Seed }); len(failures) > 0 {
		for _, f := range failures {
			t.Errorf("seed %d: %s", f.Seed, f.Message)
		}
		t.Fatalf("%d of %d histories failed. The first ends:\n%s\nTo replay it:\n\tgo test ./simulation -run TestSimulation -v -seed %d",
			len(failures), *histories, failures[0].Tail, failures[0].Seed)
	}
	for _, what := range slices.Sorted(maps.Keys(reached)) {
		t.Logf("%7d × %s", reached[what], what)
	}
	for _, what := range mustReach() {
		if reached[what] == 0 && *histories >= enoughHistories {
			t.Errorf("no history has reached %s", what)
		}
	}
}

func mustReach() (all []string) {
	each := func(prefix string, items ...string) {
		for _, item := range items {
			all = append(all, prefix+item)
		}
	}
	machineCalls := []string{"fresh", "restore", "adopt", "list", "destroy", "prepare", "save", "secure", "pause", "find process", "freeze", "copy files", "read snapshot", "remove snapshot"}
	otherCalls := []string{"link messages", "link ask", "link interrupt", "to guest", "from guest", "read store", "write store", "read blob", "write blob"}
	for _, prefix := range []string{"a kill in ", "a failure of ", "a stall in "} {
		each(prefix, slices.Concat(machineCalls, otherCalls)...)
	}
	each("a crash before ", "pause", "save")
	each("a kill in ", "flush", "link start")
	each("a kill of a cell that is ", "queued", "saving", "sent", "following_up", "storing")
	each("a cancel of a cell that is ", "queued", "saving", "sent")
	each("a kill of a session that is ", "starting", "idle", "busy", "hibernated", "dead")
	each("a session that goes from ", "starting to idle", "starting to busy", "starting to hibernated", "starting to dead", "idle to busy",
		"idle to starting", "idle to hibernated", "busy to idle", "busy to starting", "busy to hibernated", "hibernated to starting", "dead to starting")
	each("a cell that ends as ", "ok", "error", "aborted", "timeout", "cancelled")
	each("an answer whose state is ", "kept", "rolled_back", "recovered", "lost")
	each("a notebook's reply that is ", "ok", "error", "aborted")
	each("a session's ", "departure", "arrival", "resumption", "disowning")
	each("a ", "checkpoint", "rollback", "fork", "hibernation", "restart", "delete", "pause", "takeover", "retry of a key", "kill among several forks",
		"cell's %checkpoint", "cell's %rollback", "cell's %undo", "cell's %redo", "refused undo", "rollback to before a cell", "fork from before a cell",
		"cell that finds what an undo left",
		"stop, hibernating: true", "stop, hibernating: false", "notebook that drops its connection")
	return all
}
