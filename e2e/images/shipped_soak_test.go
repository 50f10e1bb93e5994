//go:build soak

package images_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestShippedKernels(t *testing.T) {
	for _, k := range []struct {
		image, locked, set, show, wait string
		tracks                         bool
	}{
		// The waiting program speaks itself, since Bash can lose a Ctrl-C that comes as it starts one.
		{"bash", "bash_kernel", "x=41", "echo $((x + 1))", `perl -le 'print "waiting"; sleep 600'`, false},
		{"javascript", "deno", "const x = 41", "console.log(String(x + 1))", "console.log('waiting'); while (true) {}", false},
		{"r", "r-irkernel", "x <- 41", "cat(x + 1)", "cat('waiting')\nSys.sleep(600)", true},
		{"python-conda", "polars", "import polars, pyarrow; x = polars.from_arrow(pyarrow.table({'a': [40, 1]}))['a'].sum()",
			"print(x + 1)", "import time; print('waiting', flush=True); time.sleep(600)", true},
	} {
		t.Run(k.image, func(t *testing.T) {
			g := harness.Shared(t)
			image(t, g, "build", k.image)
			if lock := inspect(t, g, k.image).Lock; lock["conda"][k.locked] == "" || lock["apt"]["libc6"] == "" {
				t.Errorf("lock = %v", lock)
			}
			g.Call(t, "GET", "/api/kernelspecs/"+k.image, nil).Expect(200, "logo-")
			id := g.Session(t, harness.Object{"image": k.image})
			socket := g.Connect(t, id)
			prints(t, socket, k.set, "")
			prints(t, socket, k.show, "42")

			waiting := execute(socket, k.wait)
			socket.UntilType("stream")
			g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
			socket.Await(waiting)
			prints(t, socket, k.show, "42")

			g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(200, "hibernated")
			prints(t, socket, k.show, "42")
			clone := fork(t, g, id)
			prints(t, g.Connect(t, clone), k.show, "42")
			if got := g.Call(t, "GET", "/v1/sessions/"+id+"/variables", nil).Object()["tracked"]; got != k.tracks {
				t.Errorf("tracked = %v", got)
			}
			if k.tracks && g.Variables(t, clone)["x"].Preview != "41" {
				t.Errorf("the fork's variables are %+v", g.Variables(t, clone))
			}
		})
	}
}

func TestRVariables(t *testing.T) {
	g := harness.Shared(t)
	image(t, g, "build", "r")
	id := g.Session(t, harness.Object{"image": "r"})
	socket := g.Connect(t, id)
	prints(t, socket, "cat(length(ls(all.names = TRUE)[ls(all.names = TRUE) != '.pbd_env']))", "0")
	socket.Run(`touched <- 0
makeActiveBinding("active", function() touched <<- touched + 1, globalenv())
delayedAssign("lazy", touched <<- touched + 1)
length.loud <- format.loud <- dim.loud <- function(x, ...) touched <<- touched + 1
loud <- structure(1:3, class = "loud")
frame <- data.frame(n = 1:3, s = c("a", "b", "c"))
long <- strrep("é", 1e5); v <- c(1, 2, 3); gone <- NULL; lapply <- 1`)
	prints(t, socket, "v[2] <- 5; rm(gone); cat(touched)", "0")

	got := g.Variables(t, id)
	for name, want := range map[string]string{"v": "1 5 3", "active": "<active binding>", "lazy": "<promise>", "loud": "<loud>"} {
		if got[name].Preview != want {
			t.Errorf("%s = %+v", name, got[name])
		}
	}
	if frame := got["frame"]; !slices.Equal(frame.Shape, []int64{3, 2}) || frame.Columns[1].Dtype != "character" || frame.Execution != 2 {
		t.Errorf("frame = %+v", frame)
	}
	if _, kept := got["gone"]; kept || len([]rune(got["long"].Preview)) != 120 || len(got) != 11 {
		t.Errorf("variables = %+v", got)
	}
	harness.Contains(t, socket.Try("plot(1:3); stop('boom')").Error, "boom")
	harness.Contains(t, socket.Try("hog <- numeric(1e9)").Error, "cannot allocate", "limit on memory is 4 GiB")
	prints(t, socket, "cat(v)", "1 5 3")
}

func TestFilesThatRLeftOpenComeBackWhole(t *testing.T) {
	g := harness.Shared(t)
	image(t, g, "build", "r")
	answer := g.Call(t, "POST", "/v1/execute", harness.Object{"image": "r", "code": `png("p.png"); plot(1:3); out <- file("a", "w"); cat("!", file = out)`})
	answer.Expect(200, `"content":"IQ=="`, `"content":"iVBORw0KGgo`)
}

func TestAptOnTheDefaultImage(t *testing.T) {
	g, dir := harness.Shared(t), t.TempDir()
	image(t, g, "build", write(t, dir, "tools.toml", `apt = ["hello", "python3-humanize"]`))
	socket := g.Connect(t, g.Session(t, harness.Object{"image": "tools"}))
	prints(t, socket, "import humanize, pandas\n!hello", "Hello, world!")
	refused(t, g, []string{"build", write(t, dir, "a.toml", "base = 'debian'\napt = ['hello.']")}, "hello.")
}

func TestCondaAndNpm(t *testing.T) {
	g, dir := harness.Shared(t), t.TempDir()
	write(t, dir, "local-1.2-py3-none-any.whl", wheel("local"))
	file := write(t, dir, "environment.yml", "name: Study\nchannels: [conda-forge]\ndependencies:\n"+
		"  - python=3.13\n  - nodejs\n  - pip:\n    - --no-index\n    - ./local-1.2-py3-none-any.whl\n")
	image(t, g, "build", file)
	kept := must(exec.Command("tar", "-tf", g.DataDir+"/images/downloads/v1/study.tar").Output())
	if !regexp.MustCompile(`/python-3.13.*\.conda\n`).Match(kept) || strings.Contains(string(kept), "/info/") {
		t.Errorf("the downloads should be conda's archives, and are:\n%.2000s", kept)
	}
	image(t, g, "build", write(t, dir, "more.yaml", "base: study\nnpm: [is-number@7.0.0]\n"))
	if lock := inspect(t, g, "more").Lock; lock["npm"]["is-number"] != "7.0.0" || lock["pip"]["local"] != "1.2" || !strings.HasPrefix(lock["conda"]["python"], "3.13") {
		t.Errorf("lock = %v", lock)
	}
	socket := g.Connect(t, g.Session(t, harness.Object{"image": "more"}))
	prints(t, socket, "import local, nbformat\n!node -p 'String(require(\"is-number\")(5))'", "true")
	refused(t, g, []string{"build", write(t, dir, "a.toml", "conda = ['no-such-thing']")}, "no-such-thing")
}

func TestImportOfACondaEnvironment(t *testing.T) {
	g, prefix := harness.Shared(t), t.TempDir()+"/mine"
	create := exec.Command("micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", "python=3.13", "ipykernel")
	if output, err := create.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	write(t, prefix+"/lib/python3.13/site-packages", "by_hand.py", "NAME = 'by hand'")
	image(t, g, "import", prefix)
	prints(t, g.Connect(t, g.Session(t, harness.Object{"image": "mine"})), "import sys, by_hand; print(sys.prefix, by_hand.NAME)", prefix+" by hand")
}

// The default image's ipykernel has no subshells, and conda-forge's has.
func TestASubshellRunsBesideACell(t *testing.T) {
	g := harness.Shared(t)
	image(t, g, "build", "python-conda")
	id := g.Session(t, harness.Object{"image": "python-conda"})
	socket := g.Connect(t, id)
	subshell := socket.Await(socket.Send(harness.Request("control", "create_subshell_request", harness.Object{}))).Reply["subshell_id"]
	onSubshell := func(name any, code string) string {
		request := harness.Request("shell", "execute_request", harness.Object{"code": code})
		request.Header["subshell_id"] = name
		return socket.Send(request)
	}
	waiting := socket.Execute("import threading; go = threading.Event(); print(flush=True); go.wait(); released")
	socket.UntilType("stream")
	onSubshell(subshell, "released = 42; go.set()")
	if got := socket.Await(waiting).Result; got != "42" {
		t.Fatalf("the main shell's cell gave %q", got)
	}
	if reply := socket.Await(onSubshell("unknown", "1")).Reply; reply["status"] != "error" {
		t.Fatalf("an unknown subshell gave %v", reply)
	}
	if history := g.History(t, id); len(history) != 3 || history[1].Status != "ok" || g.Variables(t, id)["released"].Preview != "42" {
		t.Fatalf("history %+v", history)
	}
}
