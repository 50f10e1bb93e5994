// Package harness runs the real cellblock binary for black-box tests, and has
// the HTTP and WebSocket clients that they share. It is the tests' own package.
package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// Token is the operator's token of every gateway that Start starts.
const Token = "test-token"

// Patience bounds every wait. It is long because machines are loaded, and no test
// measures speed.
const Patience = 90 * time.Second

// changesShape matches the flags that may give a gateway another default template.
var changesShape = regexp.MustCompile(`^--(profile|memory|disk|cpus|processes)\b`)

var listening = regexp.MustCompile(`Cellblock is listening on (\S+)\n`)

// A Gateway is one `cellblock serve` on loopback, with a data folder of its own.
type Gateway struct {
	URL     string
	DataDir string
	// Args and Env are added at each start, and may be changed between starts.
	Args, Env []string
	// Via is a command that executes the gateway, such as nsenter.
	Via []string
	// Address is what it listens on.
	Address string

	log     lockedBuffer
	process *exec.Cmd
	ended   chan struct{}
}

// Binary is the path of the program under test.
func Binary(t testing.TB) string {
	t.Helper()
	path := os.Getenv("CELLBLOCK_BIN")
	if path == "" {
		t.Fatal("CELLBLOCK_BIN is not set: run `make test`, or use scripts/with-env.sh")
	}
	return path
}

// New prepares a gateway without starting it. It has no warm pool and saves
// nothing by itself, unless args say otherwise. It is removed when the test ends.
func New(t testing.TB, args ...string) *Gateway {
	t.Helper()
	g := newGateway(t, args)
	t.Cleanup(func() {
		if err := g.remove(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("the gateway's log:\n%s", g.Log())
		}
	})
	return g
}

// Start is New, then Run.
func Start(t testing.TB, args ...string) *Gateway {
	t.Helper()
	g := New(t, args...)
	g.Run(t)
	return g
}

func newGateway(t testing.TB, args []string) *Gateway {
	t.Helper()
	Binary(t)
	dir, err := os.MkdirTemp("", "cellblock-test-")
	if err != nil {
		t.Fatal(err)
	}
	defaults := []string{"--pool-memory=0", "--auto-checkpoint-after=0", "--on-stop=keep"}
	return &Gateway{DataDir: dir, Args: append(defaults, args...), Address: "127.0.0.1:0"}
}

// Run starts the process, on the same address as before, and waits until it is ready.
func (g *Gateway) Run(t testing.TB) {
	t.Helper()
	if err := g.run(); err != nil {
		t.Fatal(err)
	}
}

func (g *Gateway) run() error {
	isFirst := g.process == nil
	if isFirst && !slices.ContainsFunc(g.Args, changesShape.MatchString) {
		defer borrowTemplate(g.DataDir)()
	}
	var out lockedBuffer
	command := slices.Concat(g.Via, []string{os.Getenv("CELLBLOCK_BIN"), "serve", "--listen", g.Address, "--data-dir", g.DataDir}, g.Args)
	process := exec.Command(command[0], command[1:]...)
	process.Env = append(append(os.Environ(), "CELLBLOCK_TOKEN="+Token, "GORACE=atexit_sleep_ms=0"), g.Env...)
	process.Stdout, process.Stderr = &out, &g.log
	if err := process.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	g.process, g.ended = process, ended
	go func() {
		_ = process.Wait()
		close(ended)
	}()
	for deadline := time.Now().Add(2 * Patience); time.Now().Before(deadline) && g.isRunning(); time.Sleep(10 * time.Millisecond) {
		if found := listening.FindStringSubmatch(out.String()); found != nil {
			if isFirst { // later runs keep the address, while callers may be reading it
				g.URL, g.Address = found[1], strings.Split(found[1], "/")[2]
			}
			return nil
		}
	}
	return fmt.Errorf("the gateway did not start:\n%s", g.Log())
}

func (g *Gateway) isRunning() bool {
	select {
	case <-g.ended:
		return false
	default:
		return g.process != nil
	}
}

// PID is the gateway's process id.
func (g *Gateway) PID() int { return g.process.Process.Pid }

// Log is what the gateway has written to stderr, over all its runs.
func (g *Gateway) Log() string { return g.log.String() }

// Kill is kill -9.
func (g *Gateway) Kill() {
	_ = g.process.Process.Kill()
	<-g.ended
}

// Stop sends SIGTERM and waits for a clean exit.
func (g *Gateway) Stop(t testing.TB) {
	t.Helper()
	if err := g.stop(); err != nil {
		t.Fatal(err)
	}
}

// StopAndFail is Stop for a gateway that must exit with an error.
func (g *Gateway) StopAndFail(t testing.TB) {
	t.Helper()
	if g.stop() == nil || g.process.ProcessState.ExitCode() != 1 {
		t.Fatalf("the gateway stopped with %v", g.process.ProcessState)
	}
}

// RunAndFail is Run for a gateway that must refuse to start. It gives the refusal.
func (g *Gateway) RunAndFail(t testing.TB) string {
	t.Helper()
	before := len(g.Log())
	if g.run() == nil || g.isRunning() || g.process.ProcessState.Success() {
		t.Fatal("the gateway did not refuse to start")
	}
	return g.Log()[before:]
}

func (g *Gateway) stop() error {
	_ = g.process.Process.Signal(syscall.SIGTERM)
	select {
	case <-g.ended:
	case <-time.After(Patience):
		_ = g.process.Process.Signal(syscall.SIGQUIT) // for its stacks
		<-g.ended
	}
	if !g.process.ProcessState.Success() {
		return fmt.Errorf("the gateway stopped with %v:\n%s", g.process.ProcessState, g.Log())
	}
	return nil
}

// remove ends the gateway and its sandboxes, and reports any data race in it.
func (g *Gateway) remove() (err error) {
	if g.isRunning() {
		err = g.stop()
	}
	if strings.Contains(g.Log(), "DATA RACE") {
		err = errors.Join(err, fmt.Errorf("a data race in the gateway:\n%s", g.Log()))
	}
	return errors.Join(err, g.removeSandboxes(), os.RemoveAll(g.DataDir))
}

var shared struct {
	sync.Mutex
	gateway *Gateway
}

// Shared is one gateway for all of a package's tests, which must leave it running
// and call Main from TestMain.
func Shared(t testing.TB) *Gateway {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.gateway == nil {
		shared.gateway = newGateway(t, nil)
		shared.gateway.Run(t)
	}
	if !shared.gateway.isRunning() {
		t.Fatalf("the shared gateway has ended:\n%s", shared.gateway.Log())
	}
	return shared.gateway
}

// Main runs a package's tests, and cleans up after them.
func Main(m *testing.M) {
	code := m.Run()
	if g := shared.gateway; g != nil {
		if err := g.remove(); err != nil {
			fmt.Println("FAIL:", err)
			code = 1
		} else if code != 0 {
			fmt.Printf("the shared gateway's log:\n%s", g.Log())
		}
	}
	os.Exit(code)
}

// borrowTemplate gives a new data folder the template that an earlier gateway of
// this build made, which saves seconds at each start. It is kept beside the binary.
// Call the result once the gateway is up.
func borrowTemplate(dataDir string) (started func()) {
	snapshots, kept := filepath.Join(dataDir, "snapshots"), os.Getenv("CELLBLOCK_BIN")+".template"
	lock := flock.New(kept + ".lock") // other packages' tests run at the same time
	if lock.Lock() != nil {
		return func() {}
	}
	binary, _ := os.Stat(os.Getenv("CELLBLOCK_BIN"))
	if info, err := os.Stat(kept); err == nil && binary != nil && info.ModTime().After(binary.ModTime()) {
		defer lock.Close()
		_ = exec.Command("cp", "-rl", kept, snapshots).Run() // else it builds its own
		return func() {}
	}
	return func() {
		defer lock.Close()
		_ = os.RemoveAll(kept)
		_ = exec.Command("cp", "-rl", snapshots, kept).Run()
	}
}

// Eventually waits for a condition, and fails the test if it doesn't come.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
