package contexts_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/audit"
)

type object = map[string]any

const untilReleased = "echo before; until [ -e /tmp/go ]; do sleep 0.02; done; echo after"

func (s session) upload(path, content string) {
	s.t.Helper()
	must(s.Upload(s.t.Context(), path, strings.NewReader(content), nil))(s.t)
}

func TestAPythonContextIsAKernelOfItsOwn(t *testing.T) {
	t.Parallel()
	s, ctx := newSession(t, harness.Shared(t), nil), t.Context()
	s.expect("python", "x = 'main'", "")
	created := must(s.CreateContext(ctx, &client.ContextOptions{Dir: "sub"}))(t)
	if want := (client.Context{ID: created.ID, Language: "python", Kernelspec: "python3", Dir: "/workspace/sub", User: "user", State: client.ContextIdle}); *created != want {
		t.Errorf("created %+v", created)
	}
	in := options{Context: created.ID}
	s.ends(s.run("x", in), client.StatusError, "kept", "NameError")

	var streamed string
	r := s.run("import os, random; x = input(); open('f', 'w').close(); os.system('echo child'); x",
		options{Context: created.ID, Inputs: []string{"typed"}, OnOutput: func(o client.Output) { streamed += o.Text }})
	if r.Value != "'typed'" || streamed != "child\n" || r.Context != created.ID || len(r.Files) != 1 || *r.ExecutionCount != 2 {
		t.Errorf("streamed %q, and gave %+v", streamed, r)
	}
	s.ends(s.run("import time; time.sleep(1000)", options{Context: created.ID, Timeout: 200 * time.Millisecond}), client.StatusTimeout, "kept", "KeyboardInterrupt")

	draw := func(reseed bool) string {
		fork := session{must(s.Fork(ctx, &client.ForkOptions{Reseed: reseed}))(t)[0], t, s.g}
		s.g.Own(t, fork.ID())
		return fork.run("x, random.random()", in).Value
	}
	same, other := draw(false), draw(true)
	if own := s.run("x, random.random()", in).Value; same != own || other == own || !strings.HasPrefix(other, "('typed'") {
		t.Errorf("it drew %s, its fork %s, and a reseeded one %s", own, same, other)
	}
	s.ends(s.run("os.abort()", in), client.StatusError, "lost", "DeadKernelError", "SIGABRT")
	s.expect("python3", "x", "'main'")
	if history := s.g.History(t, s.ID()); len(history) != 2 {
		t.Errorf("the history has %d executions", len(history))
	}
}

func TestAContextHasItsOwnQueue(t *testing.T) {
	t.Parallel()
	s, ctx, bash := newSession(t, harness.Shared(t), nil), t.Context(), options{Language: "bash"}
	first := s.begin("order=1; "+untilReleased, bash)
	withdrawn, last := must(s.Start(ctx, "order+=2", &bash))(t), must(s.Start(ctx, "echo ${order}3", &bash))(t)
	if running, queued := must(first.Peek(ctx))(t), must(last.Peek(ctx))(t); running.Status != client.StatusRunning || queued.Status != client.StatusQueued {
		t.Errorf("they are %s and %s", running.Status, queued.Status)
	}
	s.ends(must(withdrawn.Cancel(ctx))(t), client.StatusCancelled, "kept")
	s.expect("", "open('/tmp/go', 'w').close()", "")
	if got := must(last.Wait(ctx))(t).Stdout; got != "13\n" {
		t.Errorf("they ran as %q", got)
	}

	// A restart ends only what runs, and a deletion what waits too.
	first, last = s.begin("echo; sleep 1000", bash), must(s.Start(ctx, "echo [$order]; sleep 1000", &bash))(t)
	check(t, s.RestartContext(ctx, "bash"))
	s.ends(must(first.Wait(ctx))(t), client.StatusError, "lost", "was restarted")
	harness.Eventually(t, "the next code runs in a new shell", func() bool { return must(last.Peek(ctx))(t).Stdout == "[]\n" })
	var waiting *client.Execution
	for range 64 {
		waiting = must(s.Start(ctx, "true", &bash))(t)
	}
	s.g.Call(t, "POST", s.path()+"/execute", object{"code": "true", "language": "bash"}).Expect(503, "64 executions are waiting")
	check(t, s.DeleteContext(ctx, "bash"))
	s.ends(must(last.Wait(ctx))(t), client.StatusError, "lost", "was deleted")
	s.g.Call(t, "GET", s.path()+"/executions/"+waiting.ID()+"?wait=60", nil).Expect(409, "was deleted")
	s.expect("", "!grep -l sleep /proc/[0-9]*/comm", "")

	// A death between two executions is told to the next.
	must(s.RunCommand(ctx, "kill -9 "+s.run("x=1; echo $PPID", bash).Stdout, nil))(t)
	harness.Eventually(t, "it is stopped", func() bool { return must(s.Contexts(ctx))(t)[1].State == client.ContextStopped })
	r := s.run("echo [$x]", bash)
	harness.Contains(t, r.Stdout+r.Stderr, "[]", "had ended (signal SIGKILL)")
}

func TestAnyKernelspecCanBeAContext(t *testing.T) {
	t.Parallel()
	s, ctx := newSession(t, harness.Shared(t), nil), t.Context()
	const kernels = "/home/user/.local/share/jupyter/kernels/"
	// Without our mark it is driven as a stranger's kernel is, over TCP.
	s.upload(kernels+"Other/kernel.json", "\ufeff"+`{"language": "Ksh", "interrupt_mode": "message", "env": {"OWN": "set"},`+"\r\n"+
		`"argv": ["python3", "/usr/local/share/cellblock/interpreters/small_kernel.py", "bash", "{connection_file}"]}`)
	s.upload(kernels+"broken/kernel.json", `{"argv": ["sh", "-c", "echo Cannot fork in $0 >&2; exit 9", "{resource_dir}"]}`)
	s.upload(kernels+"garbled/kernel.json", `{"argv": `)
	s.expect("ksh", "echo $OWN", "set")
	s.interrupts("other", "echo; sleep 1000")
	second := must(s.CreateContext(ctx, &client.ContextOptions{Kernelspec: "other"}))(t)
	s.ends(s.run("true", options{Context: second.ID}), client.StatusOK, "kept")

	for _, c := range []struct {
		route  string
		body   object
		status int
		want   string
	}{
		{"/contexts", object{"kernelspec": "broken"}, 409, kernels + `broken\nThe session's limit on processes`},
		{"/contexts", object{"kernelspec": "garbled"}, 400, "ksh (kernelspec other)"},
		{"/contexts", object{"kernelspec": "bash", "language": "bash"}, 400, "not both"},
		{"/contexts", object{"language": "bash", "cwd": "/usr/new"}, 409, "permission denied"},
		{"/contexts/main/restart", nil, 400, "restart the session"},
		{"/contexts/absent/restart", nil, 404, "no context"},
		{"/execute", object{"code": "1", "language": "cobol"}, 400, "no kernel for"},
		{"/execute", object{"code": "1", "context": "absent"}, 404, "no context"},
		{"/execute", object{"code": "1", "context": "bash", "language": "bash"}, 400, "not both"},
		{"/execute", object{"code": "1", "language": "bash", "atomic": true}, 400, "atomic"},
	} {
		s.g.Call(t, "POST", s.path()+c.route, c.body).Expect(c.status, c.want)
	}
	if listed := must(s.Contexts(ctx))(t); len(listed) != 7 || listed[6].ID != second.ID {
		t.Errorf("a failed start left something: %+v", listed)
	}

	// Each default context takes a place, even if its kernel doesn't start.
	for i := range 15 {
		s.upload(fmt.Sprintf("%sk%d/kernel.json", kernels, i), `{"argv": ["false"]}`)
		want := map[bool]string{false: "could not start", true: "16 contexts, which is the limit"}[i == 14]
		s.g.Call(t, "POST", s.path()+"/execute", object{"code": "1", "language": fmt.Sprint("k", i)}).Expect(409, want)
	}
}

func TestContextsAreSavedWithTheSandbox(t *testing.T) {
	t.Parallel()
	g, ctx, bash := harness.Start(t), t.Context(), options{Language: "bash"}
	s := newSession(t, g, nil)
	s.expect("bash", "x=saved", "")
	must(s.Checkpoint(ctx, "here"))(t)

	// An execution goes on through a sleep, with each output once.
	running := s.begin("x=later; "+untilReleased, bash)
	check(t, s.Hibernate(ctx))
	s.upload("/tmp/go", "")
	if r := must(running.Wait(ctx))(t); r.Stdout != "before\nafter\n" || r.Status != client.StatusOK {
		t.Errorf("it gave %+v", r)
	}

	running = s.begin("echo $x; sleep 1000", bash)
	check(t, s.Rollback(ctx, "here"))
	s.ends(must(running.Wait(ctx))(t), client.StatusError, "", "cut short", "rolled back")
	s.expect("bash", "echo $x", "saved")

	// No one follows this after the gateway's death, so it is interrupted.
	s.begin("x=orphan; echo; sleep 1000", bash)
	g.Kill()
	g.Run(t)
	s.expect("bash", "echo $x", "orphan")

	// A sandbox that is lost takes the context back to the checkpoint, and both kernels are told.
	g.Kill()
	g.Reboot(t)
	g.Run(t)
	r := s.run("echo $x", bash)
	harness.Contains(t, r.Stdout+r.Stderr, "saved", "as it was at the session's last checkpoint")
	harness.Contains(t, s.run("1", options{}).Stderr, `in the context "bash"`)

	check(t, s.Restart(ctx))
	s.expect("bash", "echo [$x]", "[]")
}

func TestAProfileBindsContextsAndTheyAreAudited(t *testing.T) {
	t.Parallel()
	dir, bash := t.TempDir(), options{Language: "bash"}
	config, auditLog := filepath.Join(dir, "cellblock.toml"), filepath.Join(dir, "audit.jsonl")
	check(t, os.WriteFile(config, []byte("[profiles.default]\nexecution_time = '1s'\ncode_size = '1KiB'\noutput_size = '200KiB'\n"), 0o600))
	g := harness.Start(t, "--config", config, "--audit-log", auditLog)
	s := newSession(t, g, nil)

	g.Call(t, "POST", s.path()+"/execute", object{"code": strings.Repeat("#", 2000), "language": "bash"}).Expect(400, "limit on code size")
	g.Call(t, "POST", s.path()+"/execute", object{"code": "1", "context": "no id"}).Expect(404, "no context")
	g.Call(t, "POST", s.path()+"/contexts/no%20id/restart", nil).Expect(404, "no context")
	r := s.run("yes", bash)
	if s.ends(r, client.StatusTimeout, "kept", "Interrupted"); len(r.Stdout) > 200<<10 || !strings.Contains(r.Stderr, "limit on output size") {
		t.Errorf("it gave %d bytes, and %q", len(r.Stdout), r.Stderr)
	}
	s.ends(s.run("trap '' INT; sleep 1000", bash), client.StatusTimeout, "lost", "ignored its interrupt")
	check(t, s.DeleteContext(t.Context(), "bash"))

	g.Stop(t)
	harness.Contains(t, string(must(os.ReadFile(auditLog))(t)), `"type":"context"`, audit.HashCode("yes"),
		`"action":"end","name":"bash","outcome":"timeout"`, `"action":"delete","name":"bash"`, `"name":"execution_time"`, `"name":"output_size"`)
}
