package debian

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cellblock/cellblock/images/internal/progress"
)

func TestOutputReadsTheSameHoweverItIsCut(t *testing.T) {
	text := []byte("I: running apt-get update...\nGet:1\r\n" + strings.Repeat("x", 1500) + "\n" +
		"I: running --customize-hook a\nI: running --customize-hook b\n" + strings.Repeat("filler\r", 40) + "E: NO_PUBKEY 12")
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var shown bytes.Buffer
		display := progress.New(&shown)
		output := newToolOutput(display)
		for rest := text; len(rest) > 0; {
			n, _ := output.Write(rest[:1+random.IntN(min(len(rest), 90))])
			rest = rest[n:]
		}
		want := strings.Repeat("\n  filler", 14) + "\n  E: NO_PUBKEY 12\n" + hints[0].cure
		if got := output.explain(); got != want {
			t.Fatalf("explain = %q", got)
		}
		display.Close()
		if strings.Count(shown.String(), "\n") != 2 || !strings.HasSuffix(shown.String(), "Setting up\n") {
			t.Fatalf("steps = %q", &shown)
		}
	}
}

func TestToolGetsOnlyTheProxyFromTheEnvironment(t *testing.T) {
	t.Setenv("SECRET", "secret")
	t.Setenv("no_proxy", "")
	t.Setenv("NO_PROXY", "localhost")
	display := progress.New(nil)
	defer display.Close()
	err := run(t.Context(), display, []string{"sh", "-c", `echo "<$SECRET><$no_proxy>"; exit 3`})
	if err == nil || err.Error() != "sh: exit status 3\n  <><localhost>" {
		t.Fatalf("got %v", err)
	}
}

// runSleeper runs a tool whose child writes its id to pidFile and sleeps.
func runSleeper(ctx context.Context, pidFile string) error {
	display := progress.New(nil)
	defer display.Close()
	return run(ctx, display, []string{"sh", "-c", `sleep 600 & echo $! >"$0"; wait`, pidFile})
}

// expectSleeperToEnd waits for the child to start, calls stop, and waits for the child to end.
func expectSleeperToEnd(t *testing.T, pidFile string, stop func()) {
	var pid []byte
	waitFor(t, func() bool { pid, _ = os.ReadFile(pidFile); return len(pid) > 0 })
	stop()
	waitFor(t, func() bool {
		stat, err := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/stat")
		return err != nil || bytes.Contains(stat, []byte(") Z "))
	})
}

func TestCancelKillsTheToolsChildren(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- runSleeper(ctx, pidFile) }()
	expectSleeperToEnd(t, pidFile, cancel)
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestKillingTheBuilderKillsTheToolsChildren(t *testing.T) {
	if pidFile := os.Getenv("SLEEPER_PID_FILE"); pidFile != "" {
		t.Fatal(runSleeper(t.Context(), pidFile))
	}
	pidFile := filepath.Join(t.TempDir(), "pid")
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	builder := exec.CommandContext(ctx, os.Args[0], "-test.run="+t.Name())
	builder.Env = append(os.Environ(), "SLEEPER_PID_FILE="+pidFile)
	if err := builder.Start(); err != nil {
		t.Fatal(err)
	}
	expectSleeperToEnd(t, pidFile, kill)
	_ = builder.Wait() // reports the kill
}

func waitFor(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out")
		}
	}
}

func TestShellQuote(t *testing.T) {
	const text = "it's \"$HOME\" `id` \\\n''"
	output, err := exec.Command("sh", "-c", "printf %s "+shellQuote(text)).Output()
	if err != nil || string(output) != text {
		t.Fatalf("got %q, %v", output, err)
	}
}

func TestSubordinateIDAdvice(t *testing.T) {
	for table, want := range map[string]string{
		"ann:100000:65536\r\n":            "",
		"bob:100000:65536\nann:1:70000":   "",
		"":                                "usermod --add-subuids 100000-165535 ann",
		"junk\n\nanna:100000:65536\nx::y": "usermod --add-subuids 165536-231071 ann",
		"ann:100000:1000\n":               "has 1000",
	} {
		file := filepath.Join(t.TempDir(), "subuid")
		if err := os.WriteFile(file, []byte(table), 0o644); err != nil {
			t.Fatal(err)
		}
		err := checkSubordinateIDs(file, "--add-subuids", "ann")
		if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %v, want %q", table, err, want)
		}
	}
}

func TestInstalledVersions(t *testing.T) {
	status := "Package: a\nStatus: install ok installed\nVersion: 1:2-3\nDescription: x\n Version: 9\n\n" +
		"Package: b\nStatus: deinstall ok config-files\nVersion: 4\n\n" +
		"Package: c\nStatus: install ok half-installed\nVersion: 5\n"
	got, err := InstalledVersions(fstest.MapFS{"var/lib/dpkg/status": {Data: []byte(status)}})
	if err != nil || !maps.Equal(got, map[string]string{"a": "1:2-3"}) {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestRemoveTakesOnlyScratchFolders(t *testing.T) {
	other := t.TempDir()
	t.Setenv("TMPDIR", other)
	link := filepath.Join(other, treePrefix+"link")
	tree, err := NewTree()
	if err := errors.Join(err, os.Symlink(other, link)); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{other, link} {
		if (Tree{Dir: dir}).Remove() == nil {
			t.Errorf("removed %s", dir)
		}
	}
	if err := errors.Join(tree.Remove(), tree.Remove()); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(tree.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the tree is still there: %v", err)
	}
}
