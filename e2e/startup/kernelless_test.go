package startup_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

// The image has no shell, no account and no folder for one.
func TestASessionWithoutAKernelLivesLikeAnyOther(t *testing.T) {
	t.Parallel()
	g, ctx := harness.Start(t), t.Context()
	addImage(t, g, "bare", object{"start": "exec /bin/sleep '100000'", "ready": "/bin/sleep 0"}, bareFS(t, "sleep", "cat"))
	session := create(t, connect(g, harness.Token), client.CreateOptions{Image: "bare", Dir: "project"})
	write := func(session *client.Session, text string) {
		must(session.Upload(ctx, "note", strings.NewReader(text), nil))
	}
	holds := func(session *client.Session, want string) {
		t.Helper()
		g.Call(t, "POST", "/v1/sessions/"+session.ID()+"/commands", object{"argv": []string{"cat", "/workspace/project/note"}}).Expect(200, `"stdout":"`+want+`"`)
		harness.Contains(t, server(t, session).Command, "100000")
	}
	if listing := must(session.ListFiles(ctx, "", nil)); listing.Path != "/workspace/project" {
		t.Fatalf("the working directory is %s", listing.Path)
	}

	path := "/v1/sessions/" + session.ID()
	g.Call(t, "POST", path+"/execute", object{"code": "1"}).Expect(409, "has no kernel")
	if answer := g.Connect(t, session.ID()).Try("1"); answer.Reply["status"] != "error" || !strings.Contains(answer.Reply["evalue"].(string), "has no kernel") {
		t.Fatalf("a notebook's cell got %+v", answer)
	}
	g.Call(t, "GET", path+"/environment", nil).Expect(200, `"has_kernel":false`, `"cwd":"/workspace/project"`)
	g.Call(t, "GET", path+"/context", nil).Expect(200)
	g.Call(t, "GET", "/api/kernelspecs/bare", nil).Expect(404, "no kernel")
	if specs := g.Call(t, "GET", "/api/kernelspecs", nil).Expect(200, "python3").Text(); strings.Contains(specs, `"bare"`) {
		t.Fatalf("JupyterLab is offered %s", specs)
	}
	check(t, session.Interrupt(ctx))

	write(session, "first")
	must(session.Checkpoint(ctx, "first"))
	write(session, "second")
	check(t, session.Hibernate(ctx))
	holds(session, "second")
	fork := must(session.Fork(ctx, nil))[0]
	check(t, session.Rollback(ctx, "first"))
	holds(session, "first")
	holds(fork, "second")
	check(t, session.Take(ctx, fork))
	check(t, fork.Delete(ctx))
	check(t, session.Restart(ctx))
	holds(session, "second")

	before := server(t, session)
	g.Kill()
	g.Run(t)
	if holds(session, "second"); server(t, session).ID != before.ID {
		t.Fatal("the next gateway started the command again")
	}
	must(session.Checkpoint(ctx, ""))
	g.Kill()
	g.Reboot(t)
	g.Run(t)
	holds(session, "second")

	check(t, session.Reset(ctx))
	server(t, session)
	if _, err := session.Stat(ctx, "note"); !errors.Is(err, client.ErrNotFound) {
		t.Fatalf("after a reset, the file gives %v", err)
	}
}
