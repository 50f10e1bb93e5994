package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

const patience = 2 * time.Minute

var testLimits = Limits{CPUs: 1.5, MemoryBytes: 384 << 20, DiskBytes: 24 << 20}

func libexec() string {
	if dir := os.Getenv("CELLBLOCK_LIBEXEC"); dir != "" {
		return dir
	}
	return filepath.Join("..", "libexec", "cellblock")
}

func rootFS(t testing.TB) string {
	t.Helper()
	path := os.Getenv("CELLBLOCK_TEST_ROOTFS")
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("CELLBLOCK_TEST_ROOTFS must name an EROFS image with ipykernel, as `make test` has it: %v", err)
	}
	return path
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// newDataDir is private, too long for a socket's path, and awkward for a shell or a flag.
func newDataDir(t testing.TB) string {
	return filepath.Join(t.TempDir(), "a data:dir, it's $HOME "+strings.Repeat("long", 20))
}

func openHost(t testing.TB, dataDir string) *Host { return openHostWith(t, dataDir, "one") }

func openHostWith(t testing.TB, dataDir, kernelFile string) *Host {
	t.Helper()
	files := fstest.MapFS{"package/version.txt": {Data: []byte(kernelFile)}}
	h := must(Open(Config{DataDir: dataDir, Libexec: libexec(), KernelFiles: files}))(t)
	t.Cleanup(func() {
		ids, _ := h.List() // the test may have moved the data dir
		for _, id := range ids {
			if err := h.Remove(id); err != nil {
				t.Error(err)
			}
		}
		check(t, h.Close())
	})
	return h
}

func startSandbox(t testing.TB, h *Host, id string) *Sandbox {
	t.Helper()
	return must(h.Start(testContext(t), id, h.NewSpec(rootFS(t), testLimits)))(t)
}

func startKernel(t testing.TB, h *Host, id string) *Sandbox {
	t.Helper()
	return startKernelWith(t, h, id, h.NewSpec(rootFS(t), testLimits))
}

var stockKernel = link.KernelSpec{
	Argv: []string{"/usr/bin/python3", "-m", "ipykernel_launcher", "-f", "{connection_file}"},
	Env:  map[string]string{"PATH": "/usr/bin:/bin"},
}

func startKernelWith(t testing.TB, h *Host, id string, spec Spec) *Sandbox {
	t.Helper()
	s := must(h.Start(testContext(t), id, spec))(t)
	if err := s.Link().StartKernel(testContext(t), stockKernel); err != nil {
		t.Fatalf("%v\n%s", err, s.diagnose("").Detail)
	}
	return s
}

// evaluate runs code, and returns the text of an expression after it.
func evaluate(t testing.TB, s *Sandbox, code, expression string) string {
	t.Helper()
	request := map[string]any{
		"code": code, "silent": false, "stop_on_error": false,
		"user_expressions": map[string]string{"it": "str(" + expression + ")"}}
	reply, err := s.Link().Ask(testContext(t), "execute_request", request)
	if err != nil {
		t.Fatalf("%v\n%s", err, s.diagnose("").Detail)
	}
	var content struct {
		Expressions map[string]struct{ Data map[string]string } `json:"user_expressions"`
	}
	check(t, json.Unmarshal(reply.Content, &content))
	text, ok := content.Expressions["it"].Data["text/plain"]
	if !ok {
		t.Fatalf("%s\n%s failed: %s", code, expression, reply.Content)
	}
	return text[1 : len(text)-1]
}

func expect(t testing.TB, s *Sandbox, expression, want string) {
	t.Helper()
	if got := evaluate(t, s, "", expression); got != want {
		t.Errorf("%s is %s, want %s", expression, got, want)
	}
}

// expectAll takes pairs of an expression and its text.
func expectAll(t testing.TB, s *Sandbox, cases [][2]string) {
	t.Helper()
	for _, c := range cases {
		expect(t, s, "("+c[0]+")", c[1])
	}
}

func awaitDeath(t testing.TB, s *Sandbox) Death {
	t.Helper()
	select {
	case <-s.Done():
	case <-time.After(patience):
		t.Fatal("the sandbox is still running")
	}
	return s.Death()
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// processesOf finds a container's processes without the package's records.
func processesOf(container string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(container)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func expectNothingLeft(t testing.TB, h *Host, id string, r record) {
	t.Helper()
	if pids := processesOf(r.Container); len(pids) > 0 {
		t.Errorf("processes %v are left", pids)
	}
	for _, dir := range append(r.Cgroup.Folders(), h.sandboxDir(id)) {
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
	if mounts := must(os.ReadFile("/proc/self/mountinfo"))(t); bytes.Contains(mounts, []byte("/sandboxes/"+id)) {
		t.Errorf("a mount is left:\n%s", mounts)
	}
}
