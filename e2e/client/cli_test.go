package client_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func newSession(t *testing.T, args ...string) string {
	return harness.Shared(t).Own(t, strings.TrimSpace(cellblock(t, append([]string{"new"}, args...)...).exits(0)))
}

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestExec(t *testing.T) {
	t.Parallel()
	g, id, dir := harness.Shared(t), newSession(t, "-e", "WHO=a=b,c"), t.TempDir()
	in := func(args ...string) *process {
		return cellblock(t, append([]string{"exec", "-s", strings.ToUpper(id[:8])}, args...)...)
	}
	cellblock(t, "exec", "import sys; print('aside', file=sys.stderr); 6 * 7").prints("42\n")
	in().reading("import os; print(os.environ['WHO'])").prints("a=b,c\n")
	in("--input", "Ada", "input()").exits(0, "'Ada'")
	in("-f", write(t, dir+"/windows.py", "\uFEFFkept = '''a\r\nb'''\r\nkept\r\n")).prints(`'a\nb'` + "\n")
	in("-f", write(t, dir+"/wide.py", "\xff\xfe1\x00+\x001\x00\r\x00\n\x00")).prints("2\n")
	in("-f", write(t, dir+"/latin.py", "'\xe9'")).exits(2, "UTF-8")
	in("--images", dir, `from IPython.display import display; display({"image/png": "UE5H"}, raw=True)`).exits(0, "image-1.png")
	harness.Contains(t, read(t, dir+"/image-1.png"), "PNG")

	failed := decoded[client.Result](t, in("--json", "--atomic", "del kept; 1 / 0").exits(1))
	if failed.Error.Name != "ZeroDivisionError" || failed.State != "rolled_back" {
		t.Fatalf("got %+v", failed)
	}
	if out := in("{}['key']").exits(1, "KeyError"); out != "" {
		t.Fatalf("the traceback went to standard output: %q", out)
	}
	in("-t", "300ms", "while True: pass").exits(124, "time limit")

	endless := in("-t", "1h", "import time; open('began', 'w'); time.sleep(3600)").start()
	harness.Eventually(t, "the cell runs", func() bool { return g.Call(t, "GET", "/v1/sessions/"+id+"/files/stat?path=began", nil).Status == 200 })
	must(t, endless.Process.Signal(os.Interrupt))
	endless.exits(130)
	cellblock(t, "history", id, "-n", "1").exits(0, "cancelled")
	in("len(kept)").prints("3\n")
}

func TestExitCodesOfMistakes(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"exce"}, {"ls", "--nope"}, {"vars"}, {"vars", ""}, {"exec", "-s", "", "1"}, {"exec", "--atomic", "1"}, {"cp", "a", "b"}, {"new", "-e", "A"}, {"new", "--allow-private", "10.0.0.0/8"}, {"ls", "--url", "ftp://x"}} {
		cellblock(t, args...).exits(2, "cellblock: ")
	}
	cellblock(t, "vars", "ffffffffff").exits(3, "no session")
	cellblock(t, "exec", "-f", t.TempDir()+"/missing.py").exits(3, "missing.py")
	cellblock(t, "ls", "--token", "wrong").exits(5, "token")

	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	cellblock(t, "ls", "--url", hangsUp.URL).exits(4, "can't reach the gateway")
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) }))
	defer stranger.Close()
	cellblock(t, "ls", "--url", stranger.URL).exits(6, "not a Cellblock gateway's")
}

func TestNewTakesNetworkRulesAsServeDoes(t *testing.T) {
	t.Parallel()
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked client.CreateOptions
		_ = json.NewDecoder(r.Body).Decode(&asked)
		_ = json.NewEncoder(w).Encode(client.SessionInfo{ID: fmt.Sprint(asked.Network)})
	}))
	defer echo.Close()
	cellblock(t, "new", "--url", echo.URL, "--allow", "db.example:5432,5433,pypi", "--allow-private", "10.1.0.0/16").prints("&{[db.example:5432,5433 pypi] [10.1.0.0/16]}\n")
	cellblock(t, "new", "--url", echo.URL, "--allow", "").prints("&{[] []}\n")
}

func TestNohupKeepsHangUpsIgnored(t *testing.T) {
	t.Parallel()
	called, answer := make(chan struct{}, 1), make(chan struct{})
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		called <- struct{}{}
		<-answer
		_, _ = w.Write([]byte(`{"sessions": []}`))
	}))
	defer slow.Close()
	p := program(t, "nohup", harness.Binary(t), "ls", "-q", "--url", slow.URL).start()
	harness.Eventually(t, "the command has called", func() bool { return len(called) > 0 })
	_, mask, _ := strings.Cut(read(t, fmt.Sprintf("/proc/%d/status", p.Process.Pid)), "SigIgn:")
	close(answer)
	var ignored uint64
	if _, err := fmt.Sscanf(mask, "%x", &ignored); err != nil || ignored&(1<<(syscall.SIGHUP-1)) == 0 {
		t.Errorf("the ignored signals are %x, %v", ignored, err)
	}
	p.exits(0)
}

func TestTheTokenFileGoesOnlyWhereItIsMeant(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	dataDir := filepath.Dir(write(t, home+"/cellblock/token", "\uFEFF"+harness.Token+"\r\n"))
	for code, args := range map[int][]string{5: {"ls"}, 0: {"ls", "--data-dir", dataDir}} {
		p := cellblock(t, args...)
		p.Env = append(p.Env, "CELLBLOCK_TOKEN=", "XDG_DATA_HOME="+home)
		p.exits(code)
	}
}

func TestASessionsLife(t *testing.T) {
	t.Parallel()
	g, id := harness.Shared(t), newSession(t, "-l", "test=life\x1b[2J", "--memory", "1GiB", "--lifetime", "1h")
	cellblock(t, "exec", "-s", id, "# \x1b]0;title\x07 \u009b\u202e\nimport pandas as pd; n = 1; globals()['\\x1b[2J'] = 0; df = pd.DataFrame({'a': [2**60, 5], '\\x1b': ['\\x9b', 'x']}); print('\\x1b[2J')").exits(0)
	for _, args := range [][]string{{"ls"}, {"vars", id}, {"vars", id, "df"}, {"history", id}, {"history", id, "1"}, {"history", id, "--json"}, {"__complete", "vars", id[:8]}} {
		if out := cellblock(t, args...).exits(0, `\`); strings.ContainsAny(out, "\x1b\x07\u009b\u202e") {
			t.Errorf("%q can drive a terminal: %q", args, out)
		}
	}
	cellblock(t, "__complete", "exec", "-s", id[:4]).exits(0, id)
	cellblock(t, "completion", "bash").exits(0, "cellblock")
	cellblock(t, "ls", "-l", "test").exits(0, "TUNING\n", "  on\n")
	cellblock(t, "ls", "-q", "-l", "test").prints(id + "\n")
	cellblock(t, "vars", id).exits(0, "pandas.DataFrame[2×2]")
	cellblock(t, "vars", id, "df", "-n", "1").exits(0, "1152921504606846976", "1 rows of 2×2")
	cellblock(t, "vars", id, "df", "--csv", "--offset", "1").exits(0, "5,x")
	cellblock(t, "vars", id, "nothing").exits(3, "nothing")

	cellblock(t, "rollback", id).exits(3, "no checkpoints")
	cellblock(t, "checkpoint", id, "before").exits(0)
	cellblock(t, "checkpoint", id, "--list").exits(0, "before")
	cellblock(t, "exec", "-s", id, "n = 2").prints("")
	fork := g.Own(t, strings.TrimSpace(cellblock(t, "fork", id).exits(0)))
	cellblock(t, "rollback", id, "before").prints("")
	cellblock(t, "history", id).exits(0, "ok, undone")
	cellblock(t, "interrupt", id).prints("")
	var waiting []string
	for _, code := range []string{"import time; time.sleep(600)", "n = 3 # \x1b[2J"} {
		body := map[string]any{"code": code, "timeout": 600, "background": true}
		waiting = append(waiting, g.Call(t, "POST", "/v1/sessions/"+id+"/execute", body).Expect(202).Object()["id"].(string))
	}
	cellblock(t, "queue", id).exits(0, waiting[0], "running", waiting[1], "queued", `n = 3 # \`)
	cellblock(t, "cancel", id, waiting[1], waiting[0]).prints(waiting[1] + "  cancelled\n" + waiting[0] + "  cancelled\n")
	cellblock(t, "cancel", id, "none").exits(3, "none")
	if info := decoded[client.SessionInfo](t, cellblock(t, "hibernate", id, "--json").exits(0)); info.State != client.StateHibernated || info.Limits.MemoryBytes != 1<<30 || info.Expires.IsZero() {
		t.Fatalf("got %+v", info)
	}
	cellblock(t, "exec", "-s", id, "n").prints("1\n")
	cellblock(t, "exec", "-s", fork, "n").prints("2\n")
	cellblock(t, "export", fork).exits(0, "n = 2")
	cellblock(t, "rm", id[:8], fork).prints("")
	cellblock(t, "ls", "--json", "-l", "test").prints("[]\n")
	cellblock(t, "rm", id).exits(3)
}

func TestRunNotebook(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	notebook := write(t, dir+"/report.ipynb", `{"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [
		{"cell_type": "code", "metadata": {"tags": ["parameters"]}, "source": "n = 1; who = ''; on = False", "outputs": [], "execution_count": null},
		{"cell_type": "code", "metadata": {}, "source": "print(who, 84 // n, on is True)", "outputs": [], "execution_count": null}]}`)
	cellblock(t, "run", notebook, "-p", "n=2", "-p", "who=007", "-p", "on=True").exits(0, "[3/3] ok")
	harness.Contains(t, validNotebook(t, dir+"/report.out.ipynb"), "007 42 True")
	cellblock(t, "run", notebook, "-s", newSession(t), "-p", "n=0", "-o", dir+"/failed.ipynb").exits(1, "ZeroDivisionError")
	harness.Contains(t, read(t, dir+"/failed.ipynb"), "ZeroDivisionError")
	cellblock(t, "run", notebook, "-o", dir+"/no/such.ipynb").exits(3, "such.ipynb")
	cellblock(t, "run", write(t, dir+"/broken.ipynb", "{")).exits(2)
}

func TestCopyAndShell(t *testing.T) {
	t.Parallel()
	id, here, back := newSession(t), t.TempDir(), t.TempDir()
	binary := strings.Repeat("\x00\xff\r\n", 200_000)
	write(t, here+"/project/deep/a b+c.bin", binary)
	must(t, os.Symlink("deep/a b+c.bin", here+"/project/near"))
	must(t, os.Symlink("../outside", here+"/project/far"))
	cellblock(t, "cp", here+"/project", id[:8]+":").prints("")
	cellblock(t, "cp", write(t, here+"/hello.sh", "echo hello"), id+":bin/").prints("")
	cellblock(t, "cp", "-", id+":piped").reading("text").prints("")
	cellblock(t, "ls", id+":").exits(0, "bin/", "piped", "project/")

	cellblock(t, "cp", id+":project", back).exits(0, `Left out "far"`)
	cellblock(t, "cp", id+":piped", back+"/renamed").prints("")
	if read(t, back+"/project/near") != binary || read(t, back+"/renamed") != "text" {
		t.Fatal("the copies differ")
	}
	cellblock(t, "cp", id+":project/near", "-").prints(binary)
	cellblock(t, "cp", id+":missing", back).exits(3, "missing")

	cellblock(t, "shell", id, "bin/hello.sh | tr h j").prints("jello\n")
	cellblock(t, "shell", id, "--", "printf", "%s|", "a b", "$HOME", "").prints("a b|$HOME||")
	cellblock(t, "shell", id, "cat").reading(binary).prints(binary)
	cellblock(t, "shell", id).reading("echo piped; exit 7").exits(7, "piped")
	cellblock(t, "shell", id, "head -c 1 >/dev/null").reading(strings.Repeat(binary, 8)).prints("")
	program(t, "bash", "-c", `"$0" shell "$1" 'wc -c' 0>/dev/null`, harness.Binary(t), id).prints("0\n") // as under nohup
	program(t, "bash", "-c", `"$0" shell "$1" 'wc -c' </`, harness.Binary(t), id).exits(6, "could not all be sent", "is a directory")
	program(t, "bash", "-c", `yes | "$0" shell --tty "$1" -- head -1 >/dev/null`, harness.Binary(t), id).exits(0)
	cellblock(t, "shell", id, "-t", "200ms", "sleep 3600").exits(124)
	program(t, "python", "terminal.py", harness.Binary(t), "shell", id).exits(0)
}
