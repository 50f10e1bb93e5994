package harness

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox"
)

// Entries lists the names in a folder of the data folder, hidden ones aside.
func (g *Gateway) Entries(folder string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(g.DataDir, folder)) // a missing folder is empty
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Traces lists what the machine still has of the sandboxes with these ids, as
// Entries("sandboxes") gave them: processes, cgroups, mounts and folders.
func (g *Gateway) Traces(ids ...string) (traces []string) {
	mentions := func(text []byte) bool {
		for _, id := range ids {
			if bytes.Contains(text, []byte(id)) {
				return true
			}
		}
		return false
	}
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	cgroups, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, file := range append(append(files, cgroups...), "/proc/self/mountinfo") {
		if text, _ := os.ReadFile(file); mentions(text) {
			traces = append(traces, file)
		}
	}
	for _, root := range []string{"/sys/fs/cgroup", g.DataDir} {
		_ = filepath.WalkDir(root, func(path string, entry os.DirEntry, err error) error {
			if err == nil && mentions([]byte(entry.Name())) {
				traces = append(traces, path)
			}
			return nil
		})
	}
	return traces
}

// removeSandboxes ends what a stopped gateway left running.
func (g *Gateway) removeSandboxes() error {
	if len(g.Entries("sandboxes")) == 0 {
		return nil
	}
	host, err := sandbox.Open(sandbox.Config{
		DataDir: g.DataDir, Libexec: os.Getenv("CELLBLOCK_LIBEXEC"), KernelFiles: images.KernelFiles,
		Log: slog.New(slog.NewTextHandler(io.Discard, nil)),
	})
	if err != nil {
		return err
	}
	ids, err := host.List()
	for _, id := range ids {
		err = errors.Join(err, host.Remove(id))
	}
	return errors.Join(err, host.Close())
}

// Reboot does to a stopped gateway's sandboxes what the machine's restart would.
func (g *Gateway) Reboot(t testing.TB) {
	t.Helper()
	if err := g.removeSandboxes(); err != nil {
		t.Fatal(err)
	}
}

// Metric reads one unlabelled Prometheus metric, such as go_goroutines.
func (g *Gateway) Metric(t testing.TB, name string) float64 {
	t.Helper()
	for line := range strings.Lines(g.Call(t, "GET", "/metrics", nil).Expect(200).Text()) {
		if text, found := strings.CutPrefix(line, name+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			if err != nil {
				t.Fatal(err)
			}
			return value
		}
	}
	t.Fatalf("there is no metric %s", name)
	return 0
}
