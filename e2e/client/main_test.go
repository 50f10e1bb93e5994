// Package client_test runs the command line, MCP and the examples against a real gateway.
package client_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A process is a program that is pointed at the shared gateway.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr strings.Builder
}

func program(t *testing.T, name string, args ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), 3*harness.Patience)
	t.Cleanup(cancel)
	p := &process{Cmd: exec.CommandContext(ctx, name, args...), t: t}
	p.Env = append(os.Environ(), "CELLBLOCK_URL="+harness.Shared(t).URL, "CELLBLOCK_TOKEN="+harness.Token, "GORACE=atexit_sleep_ms=0")
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	return p
}

func cellblock(t *testing.T, args ...string) *process { return program(t, harness.Binary(t), args...) }

func (p *process) reading(input string) *process {
	p.Stdin = strings.NewReader(input)
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	must(p.t, p.Start())
	return p
}

// exits checks the exit code and that each text was printed, and returns standard output.
func (p *process) exits(code int, texts ...string) string {
	p.t.Helper()
	if p.Process == nil {
		p.start()
	}
	if err := p.Wait(); p.ProcessState.ExitCode() != code {
		p.t.Fatalf("%q: %v, want exit code %d\n%s%s", p.Args[1:], err, code, &p.stdout, &p.stderr)
	}
	harness.Contains(p.t, p.stdout.String()+p.stderr.String(), texts...)
	return p.stdout.String()
}

func (p *process) prints(want string) {
	p.t.Helper()
	if got := p.exits(0); got != want {
		p.t.Fatalf("%q printed %.500q, want %.500q", p.Args[1:], got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o755))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// validNotebook has nbformat check a file, and returns its text.
func validNotebook(t *testing.T, path string) string {
	t.Helper()
	program(t, "python", "-W", "error", "-c", "import json, sys, nbformat; nbformat.validate(json.load(open(sys.argv[1])))", path).exits(0)
	return read(t, path)
}

func TestExamples(t *testing.T) {
	t.Parallel()
	script, err := filepath.Abs("../../examples/analyse.py")
	must(t, err)
	python := program(t, "python", "-S", script)
	python.Dir = t.TempDir()
	python.prints("[['north', 7], ['south', 5]]\nZeroDivisionError rolled_back 3\n")
	harness.Contains(t, read(t, filepath.Join(python.Dir, "sales.png"))[:4], "PNG")
	program(t, "node", "../../examples/fork.mjs").prints("[1, 2, 3] [2, 1, 3] [3, 1, 2]\n")
}
