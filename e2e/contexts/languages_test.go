package contexts_test

import (
	_ "embed"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

//go:embed rewriting.js
var rewriting string

//go:embed drawing.js
var drawing string

// interrupts cancels code once it has printed.
func (s session) interrupts(language string, codes ...string) {
	s.t.Helper()
	for _, code := range codes {
		s.ends(must(s.begin(code, options{Language: language}).Cancel(s.t.Context()))(s.t), client.StatusCancelled, "kept", "Interrupted")
	}
}

func TestBash(t *testing.T) {
	t.Parallel()
	s, bash := newSession(t, harness.Shared(t), nil), options{Language: "bash"}
	s.expect("bash", `x=1; declare -A m=([a]=b); cd /tmp; f() { echo "f$1!"; }; PS1=p PROMPT_COMMAND='echo p'; set -e`, "")
	s.expect("sh", "false; cat; echo $x ${m[a]} $PWD; f 2; cat <<END >&2\n\té\nEND", "1 b /tmp\nf2!\n\té")
	s.ends(s.run("echo 'open", bash), client.StatusError, "kept", "ExitStatus: 2")
	s.interrupts("bash", "echo; for i in 1 2; do sleep 1000; done", "echo; while :; do :; done", "yes")
	s.expect("bash", "echo $x", "1")

	s.ends(s.run("sleep 1000 & echo $! >job; exit 0", bash), client.StatusOK, "lost")
	s.expect("bash", `kill $(</tmp/job) && echo "[$x]"`, "[]")
	s.ends(s.run("set -e; (exit 3); true", bash), client.StatusError, "lost", "ExitStatus: 3")
}

func TestJavaScript(t *testing.T) {
	t.Parallel()
	s, js := newSession(t, harness.Shared(t), nil), options{Language: "js"}
	s.expect("js", "const a = 1; let b; function f() { return a }\nclass K {}\nf()", "1")
	s.expect("js", "const a = await Promise.resolve(10); const b = 2; f() + b", "12")
	s.ends(s.run("a = 5", js), client.StatusError, "kept", "TypeError: Assignment to constant")
	s.expect("js", `import fs, { writeFileSync as write } from 'fs'; write('m.mjs', 'export default 5')`, "")
	s.expect("js", `import five from './m.mjs'; [five, fs === require('node:fs'), (await import('os')).platform()]`, "[ 5, true, 'linux' ]")
	s.expect("js", `console.log('mine'); void require('child_process').execSync('echo its', { stdio: 'inherit' })`, "mine\nits")
	s.expect("js", "async function main() { await new Promise((go) => setTimeout(go, 20)); console.log('late') }\nmain()", "late")
	s.expect("js", "{ a, K }", "{ a: 10, K: [class K] }")
	s.ends(s.run("function g() {\n  throw new RangeError('bad')\n}\ng()", js), client.StatusError, "kept", "RangeError: bad", ".js:2:9")
	s.ends(s.run("1\nlet = = 2", js), client.StatusError, "kept", "SyntaxError", "let = = 2")
	if _, image := s.run(`display({ 'image/png': Buffer.from('bytes') })`, js).Outputs[0].Image(); string(image) != "bytes" {
		t.Errorf("the image is %q", image)
	}

	s.interrupts("js", "console.log(); for (;;);", "await new Promise(setImmediate); console.log(); for (;;);",
		"console.log(); await new Promise((go) => { globalThis.go = go }); console.log('it went on')")
	s.expect("js", "go(); await new Promise(setImmediate); a", "10")
	s.interrupts("js", "console.log(); for await (const _ of [new Promise((go) => { globalThis.go = go })]) console.log('it went on')")
	s.expect("js", "go(); await new Promise(setImmediate); for await (var n of (async function* () { try { yield 1 } finally { n++ } })()) break\nn", "2")
	s.expect("js", "let calls = 0; function once() { once = () => {}; calls++ }\nconst text = `${once}`; once(); once(); [calls, text.slice(0, 15)]", "[ 1, 'function once()' ]")
	s.expect("js", "function here() { return import.meta.url }\n[here, here().endsWith('.js')]", "[ [Function: here], true ]")
	s.expect("js", rewriting, "150")
}

func TestForksDrawTheirOwnRandomValuesInJavaScript(t *testing.T) {
	t.Parallel()
	s := newSession(t, harness.Shared(t), nil)
	s.expect("js", drawing, "")
	fork := session{must(s.Fork(t.Context(), nil))(t)[0], t, s.g}
	s.g.Own(t, fork.ID())
	var drawn []string
	for _, each := range []session{s, fork} {
		r := each.run("console.log(...await draw())", options{Language: "js"})
		each.ends(r, client.StatusOK, "kept")
		drawn = append(drawn, strings.Fields(r.Stdout)...)
	}
	if slices.Sort(drawn); len(slices.Compact(slices.Clone(drawn))) != 2*11 {
		t.Errorf("the two drew %q", drawn)
	}
}

func TestTypeScript(t *testing.T) {
	t.Parallel()
	s, ts := newSession(t, harness.Shared(t), nil), options{Language: "typescript"}
	s.expect("ts", "import { existsSync, PathLike } from 'fs'\nenum Colour { Red, Green }\nconst root: PathLike = '/'", "")
	s.expect("ts", "await Promise.resolve<unknown[]>([existsSync(root), Colour.Green])", "[ true, 1 ]")
	s.ends(s.run("type T = 1\n\nfunction h(x: T) {\n  throw new Error('bad')\n}\nh(1)", ts), client.StatusError, "kept", "Error: bad", ".ts:4:9")
	s.ends(s.run("let x: = 3", ts), client.StatusError, "kept", "SyntaxError", "let x: = 3")
}

func TestExecRunsALanguageInAFreshSandbox(t *testing.T) {
	t.Parallel()
	command := exec.CommandContext(t.Context(), harness.Binary(t), "exec", "--language", "bash", "echo ${BASH_VERSION:+bash} | tee made.txt")
	command.Dir, command.Env = t.TempDir(), append(os.Environ(), "CELLBLOCK_URL="+harness.Shared(t).URL, "CELLBLOCK_TOKEN="+harness.Token)
	harness.Contains(t, string(must(command.CombinedOutput())(t)), "bash\n", "made.txt")
}
