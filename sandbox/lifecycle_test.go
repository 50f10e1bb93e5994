package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/cgroup"
)

func TestAdopt(t *testing.T) {
	dataDir := newDataDir(t)
	h := openHost(t, dataDir)
	s := startKernel(t, h, "kept")
	evaluate(t, s, "answer = 42", "0")
	check(t, s.record.Cgroup.SetCPUs(0)) // as in the middle of a checkpoint
	// The Sentry logs this call as unsupported, when no gateway is there to read it.
	evaluate(t, s, "import ctypes, threading\nlater = threading.Timer(0.05, ctypes.CDLL(None).syscall, [323])\nlater.start()", "0")
	check(t, h.Close())

	// A copy of the data dir owns nothing of the original's.
	copied := openHost(t, newDataDir(t))
	check(t, exec.Command("cp", "-a", s.dir, copied.sandboxDir("kept")).Run())
	awaitDeath(t, must(copied.Adopt("kept"))(t))
	check(t, copied.Remove("kept"))

	h = openHost(t, dataDir)
	if ids := must(h.List())(t); !slices.Equal(ids, []string{"kept"}) {
		t.Fatalf("the list is %v", ids)
	}
	adopted := must(h.Adopt("kept"))(t)
	if adopted.Spec() != s.Spec() {
		t.Errorf("the spec is %+v, want %+v", adopted.Spec(), s.Spec())
	}
	expect(t, adopted, "later.join() or answer", "42")
	expectCPULimit(t, adopted)
	check(t, adopted.Checkpoint(testContext(t), t.TempDir()))
	expectCPULimit(t, adopted)

	adopted.sentry.signal(unix.SIGKILL)
	if death := awaitDeath(t, adopted); death.OutOfMemory || death.Detail == "" {
		t.Errorf("the death is %+v", death)
	}
	check(t, adopted.Destroy())
	expectNothingLeft(t, h, "kept", s.record)
	if _, err := h.Adopt("kept"); !errors.Is(err, ErrNotFound) {
		t.Errorf("adopting a destroyed sandbox gave %v", err)
	}
}

func expectCPULimit(t *testing.T, s *Sandbox) {
	t.Helper()
	if dir := s.record.Cgroup.Dirs[cgroup.CPU]; dir != "" {
		if quota := readHead(dir+"/cpu.max", 64) + readHead(dir+"/cpu.cfs_quota_us", 64); !strings.HasPrefix(quota, "150000") {
			t.Errorf("the CPU quota is %q", quota)
		}
	}
}

func TestReusedPIDIsLeftAlone(t *testing.T) {
	h := openHost(t, newDataDir(t))
	s := startSandbox(t, h, "rebooted")
	s.Release()
	check(t, killProcesses(s.dir, s.record))

	bystander := exec.Command("sleep", "600")
	check(t, bystander.Start())
	defer func() { _ = errors.Join(bystander.Process.Kill(), bystander.Wait()) }()
	pid := bystander.Process.Pid
	state := must(filepath.Glob(s.path("*.state")))(t)[0]
	check(t, os.WriteFile(state, fmt.Appendf(nil, `{"goferPid":%d,"sandbox":{"pid":%[1]d}}`, pid), 0o600))
	check(t, os.WriteFile(s.path(launchedFile), fmt.Append(nil, pid), 0o600))

	awaitDeath(t, must(h.Adopt("rebooted"))(t))
	check(t, h.Remove("rebooted"))
	if state := statFields(procPath(pid, "stat"))[0]; state == "Z" || state == "T" {
		t.Errorf("the bystander's state is %s", state)
	}
}

func TestDestroyLeavesNothing(t *testing.T) {
	h := openHost(t, newDataDir(t))
	first := startSandbox(t, h, "again")
	if _, err := h.Start(t.Context(), "again", first.Spec()); !errors.Is(err, ErrExists) {
		t.Errorf("a second start gave %v", err)
	}
	check(t, first.Destroy())

	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))(t)) }
	before, goroutines := descriptors(), goleak.IgnoreCurrent()
	for range 5 {
		s := startSandbox(t, h, "again")
		check(t, first.Destroy()) // an old handle must spare the id's new owner
		must(s.Link().HasFiles(testContext(t), nil))(t)
		if pids := processesOf(s.record.Container); len(pids) < 2 {
			t.Fatalf("the Sentry and the gofer aren't among %v", pids)
		}
		check(t, errors.Join(s.Destroy(), s.Destroy(), h.Remove("again")))
		awaitDeath(t, s)
		expectNothingLeft(t, h, "again", s.record)
	}
	goleak.VerifyNone(t, goroutines)
	if after := descriptors(); after > before {
		t.Errorf("%d descriptors grew to %d", before, after)
	}
}

func TestCancelledStartLeavesNothing(t *testing.T) {
	h := openHost(t, newDataDir(t))
	spec := h.NewSpec(rootFS(t), testLimits)
	for delay := time.Millisecond; delay < 100*time.Millisecond; delay += delay/2 + time.Millisecond {
		ctx, cancel := context.WithTimeout(t.Context(), delay)
		s, err := h.Start(ctx, "cancelled", spec)
		cancel()
		if err == nil {
			check(t, s.Destroy())
		} else if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("after %v: %v", delay, err)
		}
		if ids, pids := must(h.List())(t), processesOf(h.dataDir); len(ids)+len(pids) > 0 {
			t.Fatalf("after %v, sandboxes %v and processes %v are left", delay, ids, pids)
		}
	}
}

// TestRemoveAfterGatewayWasKilled kills a copy of itself at several points of a start.
func TestRemoveAfterGatewayWasKilled(t *testing.T) {
	if dataDir := os.Getenv("CELLBLOCK_TEST_DOOMED_GATEWAY"); dataDir != "" {
		startSandbox(t, openHost(t, dataDir), "half")
		time.Sleep(patience)
		return
	}
	h := openHost(t, newDataDir(t))
	dir := h.sandboxDir("half")
	exists := func(file string) func() bool {
		return func() bool { _, err := os.Stat(filepath.Join(dir, file)); return err == nil }
	}
	for stage, reached := range map[string]func() bool{
		"recorded": exists("config.json"),
		"launched": func() bool { return readHead(filepath.Join(dir, launchedFile), 32) != "" },
		"booting":  exists(panicLog),
		"running":  exists(readyFile),
	} {
		gateway := exec.Command(must(os.Executable())(t), "-test.run=^"+t.Name()+"$")
		gateway.Env = append(os.Environ(), "CELLBLOCK_TEST_DOOMED_GATEWAY="+h.dataDir)
		check(t, gateway.Start())
		eventually(t, "the sandbox is "+stage, reached)
		check(t, gateway.Process.Kill())
		_ = gateway.Wait()

		r := must(readRecord(dir))(t)
		if stage == "running" {
			s := must(h.Adopt("half"))(t)
			must(s.Link().HasFiles(testContext(t), nil))(t)
			s.Release()
		}
		check(t, h.Remove("half"))
		if stage == "recorded" { // a launcher that Remove came too early for finds no folder, and exits
			eventually(t, "the launcher has ended", func() bool { return len(processesOf(r.Container)) == 0 })
		}
		expectNothingLeft(t, h, "half", r)
	}
}

func TestBadRequests(t *testing.T) {
	h := openHost(t, newDataDir(t))
	notAnImage := filepath.Join(t.TempDir(), "text")
	check(t, os.WriteFile(notAnImage, make([]byte, 8192), 0o644))
	for _, c := range []struct {
		id     string
		change func(*Spec)
		want   string
	}{
		{"../out", func(*Spec) {}, "sandbox id"},
		{"", func(*Spec) {}, "sandbox id"},
		{"a", func(s *Spec) { s.Version++ }, "version 3"},
		{"a", func(s *Spec) { s.GVisor = "gvisor-0" }, "gvisor-0 is not on this machine"},
		{"a", func(s *Spec) { s.Guest = ".." }, "invalid runtime"},
		{"a", func(s *Spec) { s.Limits.CPUs = math.NaN() }, "CPU limit"},
		{"a", func(s *Spec) { s.Limits.MemoryBytes = 512 }, "memory limit"},
		{"a", func(s *Spec) { s.Limits.DiskBytes = 0 }, "disk limit"},
		{"a", func(s *Spec) { s.RootFS = "absent.erofs" }, "absent.erofs"},
		{"a", func(s *Spec) { s.RootFS = notAnImage }, "magic"},
	} {
		spec := h.NewSpec(rootFS(t), testLimits)
		c.change(&spec)
		if _, err := h.Start(testContext(t), c.id, spec); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error about %q", err, c.want)
		}
	}
	if ids := must(h.List())(t); len(ids) > 0 {
		t.Errorf("refused starts left %v", ids)
	}
	if err := h.Remove(".."); err == nil {
		t.Error("Remove took a path")
	}
}

func TestKeepRuntimes(t *testing.T) {
	dataDir := newDataDir(t)
	unused := openHostWith(t, dataDir, "unused").guest
	snapshot := openHostWith(t, dataDir, "in a snapshot").NewSpec("image", testLimits)
	live := startSandbox(t, openHostWith(t, dataDir, "in a sandbox"), "live").Spec()
	h := openHostWith(t, dataDir, "current")
	check(t, h.KeepRuntimes([]Spec{snapshot}))
	for name, want := range map[string]bool{unused: false, snapshot.Guest: true, live.Guest: true, h.guest: true, h.gvisor: true} {
		if _, err := os.Stat(h.runtimeDir(name)); (err == nil) != want {
			t.Errorf("%s: kept is %v, want %v", name, err == nil, want)
		}
	}
	if got := h.NewSpec(filepath.Join(dataDir, "images", "a"), testLimits).RootFS; got != "images/a" {
		t.Errorf("an image in the data dir is stored as %q", got)
	}
}
