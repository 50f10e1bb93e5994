package debian

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cellblock/cellblock/images/internal/progress"
)

func TestOutputReadsTheSameHoweverItIsCut(t *testing.T) {
	text := []byte("Get:1\r\n" + strings.Repeat("x", 1500) + "\n" + strings.Repeat("filler\r", 40) + "E: NO_PUBKEY 12")
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		display := progress.New(nil)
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
	}
}

func TestToolGetsOnlyTheProxyFromTheEnvironment(t *testing.T) {
	t.Setenv("SECRET", "secret")
	t.Setenv("no_proxy", "")
	t.Setenv("NO_PROXY", "localhost")
	display := progress.New(nil)
	defer display.Close()
	err := run(t.Context(), display, nil, []string{"sh", "-c", `echo "<$SECRET><$no_proxy>"; exit 3`})
	if err == nil || err.Error() != "sh: exit status 3\n  <><localhost>" {
		t.Fatalf("got %v", err)
	}
}

// runSleeper runs a tool whose child writes its id to pidFile and sleeps.
func runSleeper(ctx context.Context, pidFile string) error {
	display := progress.New(nil)
	defer display.Close()
	return run(ctx, display, nil, []string{"sh", "-c", `sleep 600 & echo $! >"$0"; wait`, pidFile})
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

func TestInstalledVersions(t *testing.T) {
	status := "Package: a\nStatus: install ok installed\nVersion: 1:2-3\nDescription: x\n Version: 9\n\n" +
		"Package: b\nStatus: deinstall ok config-files\nVersion: 4\n\n" +
		"Package: c\nStatus: install ok half-installed\nVersion: 5\n"
	got, err := InstalledVersions(fstest.MapFS{"var/lib/dpkg/status": {Data: []byte(status)}})
	if err != nil || !maps.Equal(got, map[string]string{"a": "1:2-3"}) {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestPlanFollowsApt(t *testing.T) {
	plan := readPlan(`The following NEW packages will be installed:
  Inst libc6 zlib1g
Remv mawk [1.3.4-1] [base-files:amd64 ]
Inst libc6 [2.41-12] (2.43-7 Debian:testing [amd64]) []
Conf libc6 (2.43-7 Debian:testing [amd64])
Inst g++ (4:15.2.0-5+b1 Debian:13.2/stable, Debian-Security:13/stable-security [amd64])
Inst python3-six:amd64 (1.17~rc1 mirror [all]) [a:amd64 b:amd64 ]
Conf g++ (4:15.2.0-5+b1 Debian:13.2/stable [amd64])
`)
	want := Plan{
		{Remove, []string{"mawk"}}, {Unpack, []string{"libc6_2.43-7_amd64.deb"}}, {Configure, []string{"libc6"}},
		{Unpack, []string{"g++_4%3a15.2.0-5+b1_amd64.deb", "python3-six_1.17~rc1_all.deb"}}, {Configure, []string{"g++"}},
	}
	if !reflect.DeepEqual(plan, want) || len(plan.Archives()) != 3 {
		t.Errorf("plan = %v", plan)
	}
}

func TestAMirrorServesEachSuite(t *testing.T) {
	for mirror, want := range map[string]string{
		" http://mirror.invalid/d\n": "deb http://mirror.invalid/d forky main\ndeb http://mirror.invalid/d trixie main\n",
		"deb [arch=amd64]\thttp://mirror.invalid/trixie  trixie main contrib": "deb [arch=amd64] http://mirror.invalid/trixie forky main contrib\n" +
			"deb [arch=amd64] http://mirror.invalid/trixie trixie main contrib\n",
		"deb http://mirror.invalid ./": "deb http://mirror.invalid ./\n",
	} {
		t.Setenv("CELLBLOCK_DEBIAN_MIRROR", mirror)
		if got := string(Sources(Testing)); got != want {
			t.Errorf("%q gives\n%s", mirror, got)
		}
	}
}
