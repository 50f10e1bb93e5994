package workspaces_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

const holdFiles = `import errno, mmap, os
def hold(name, mode='r+b'):
    f = open(name, mode, 0)
    f.read(2)
    return f
def outcome(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
`

// A hostFolder is changed as another program on the host would.
type hostFolder struct {
	t   *testing.T
	dir string
}

func (h hostFolder) at(name string) string { return filepath.Join(h.dir, name) }

func (h hostFolder) write(text string, names ...string) {
	for _, name := range names {
		must(h.t, os.MkdirAll(filepath.Dir(h.at(name)), 0o755), os.WriteFile(h.at(name), []byte(text), 0o644))
	}
}

// replace gives the new file the old one's size and, on most file systems, its inode's number.
func (h hostFolder) replace(name string) {
	must(h.t, os.Remove(h.at(name)))
	h.write("OTHER!", name)
}

func expectNamed(t *testing.T, said string, count int, parts ...string) {
	t.Helper()
	harness.Contains(t, said, parts...)
	if named := strings.Count(said, `  "/`); named != count {
		t.Errorf("%d files are named, want %d:\n%s", named, count, said)
	}
}

func TestASessionThatSleptIsToldOfItsChangedFiles(t *testing.T) {
	t.Parallel()
	data, config := hostFolder{t, t.TempDir()}, filepath.Join(t.TempDir(), "config.toml")
	data.write("opened", "rows", "gone/rows")
	must(t, os.Chmod(data.dir, 0o755), os.WriteFile(config, fmt.Appendf(nil, "[data_sets]\nset = %q\n[profiles.default]\ndata_sets = ['set']\n", data.dir), 0o600))
	g := harness.Start(t, "--config", config, "--hibernate-after=1s")
	work := hostFolder{t, newSpace(t, g, 0).folder()}
	work.write("opened", "same", "replaced", "removed", "edited", "mapped", "early", "cwd/inner")
	id := g.Session(t, object{"workspace": t.Name(), "data_sets": []string{"set"}})
	socket := g.Connect(t, id)
	socket.Run(holdFiles + `held = {name: hold(name) for name in 'same replaced removed edited cwd/inner'.split()}
held |= {name: hold('/data/set/' + name, 'rb') for name in ('rows', 'gone/rows')}
with open('mapped', 'r+b') as f:
    view = mmap.mmap(f.fileno(), 0)
os.chdir('cwd')
scratch = open('scratch', 'w+b', 0); scratch.write(b'mine'); os.remove('scratch')`)
	harness.Eventually(t, "the session sleeps", func() bool { return g.State(t, id) == "hibernated" })

	work.replace("replaced")
	work.replace("mapped")
	work.write("edited here", "edited")
	data.replace("rows")
	must(t, os.Remove(work.at("removed")), os.Rename(work.at("cwd"), work.at("moved")), os.RemoveAll(data.at("gone")))
	const reads = "{name: outcome(f.read, 2) for name, f in held.items()}"
	woken := socket.Run(reads)
	expectNamed(t, woken.Stderr, 8, `"/workspace/replaced" was removed, renamed or replaced`, `"/workspace/removed"`, `"/workspace/mapped"`,
		`"/workspace/edited" has other contents`, `"/workspace/cwd" was removed or renamed`, `"/workspace/cwd/inner"`, `"/data/set/rows"`, `"/data/set/gone/rows"`)
	if got := strings.Join(strings.Fields(woken.Result), " "); got != "{'same': b'en', 'replaced': 'EBADF', 'removed': 'EBADF', 'edited': b'it', 'cwd/inner': 'EBADF', 'rows': 'EBADF', 'gone/rows': 'EBADF'}" {
		t.Errorf("the reads gave %s", got)
	}

	// What was cut off neither stops the next sleep, nor is named again.
	g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(http.StatusOK)
	expectNamed(t, socket.Run("pass").Stderr, 0)
	socket.Expect("outcome(held['replaced'].write, b'x'), outcome(os.getcwd), outcome(open, 'new', 'w'), os.pread(scratch.fileno(), 9, 0)", "('EBADF', 'ENOENT', 'EPERM', b'mine')")
	socket.Run("os.chdir('/workspace'); view.close(); scratch.close()\nfor f in held.values(): f.close()")
	g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(http.StatusOK)
	socket.Expect("open('replaced').read(), ' '.join(sorted(os.listdir()))", "('OTHER!', 'early edited mapped moved replaced same')")
}

func TestAFileThatIsReplacedWhileHeldStopsNoCheckpoint(t *testing.T) {
	t.Parallel()
	g := harness.Shared(t)
	s := newSpace(t, g, 0)
	work := hostFolder{t, s.folder()}
	work.write("opened", "seen", "unseen", "cwd/file")
	id, socket := s.session()
	socket.Run(holdFiles + "seen, unseen = hold('seen'), hold('unseen'); view = mmap.mmap(seen.fileno(), 0); os.chdir('cwd')")
	work.replace("seen")
	work.replace("unseen")
	must(t, os.RemoveAll(work.at("cwd")))
	socket.Expect("open('/workspace/seen').read(), os.path.exists('/workspace/cwd')", "('OTHER!', False)")
	call := func(action string, body any) harness.Response {
		return g.Call(t, "POST", "/v1/sessions/"+id+"/"+action, body)
	}
	call("checkpoints", object{"name": "held"}).Expect(http.StatusCreated)
	const reads = "outcome(os.pread, seen.fileno(), 6, 0), outcome(os.pread, unseen.fileno(), 6, 0)"
	socket.Expect(reads, "(b'opened', b'opened')")

	expectTold := func(socket *harness.Socket) {
		t.Helper()
		answer := socket.Run(reads)
		expectNamed(t, answer.Stderr, 3, `"/workspace/seen"`, `"/workspace/unseen"`, `"/workspace/cwd"`)
		harness.Contains(t, answer.Result, "('EBADF', 'EBADF')")
	}
	var forks struct{ Sessions []struct{ ID, Notice string } }
	call("fork", nil).Expect(http.StatusCreated).Into(&forks)
	harness.Contains(t, forks.Sessions[0].Notice, "/workspace/seen")
	expectTold(g.Connect(t, g.Own(t, forks.Sessions[0].ID)))
	call("rollback", object{"checkpoint": "held"}).Expect(http.StatusOK)
	expectTold(socket)
	harness.Contains(t, socket.Try("view[0]").Error, "SIGBUS") // and not a byte of the other file
	expectTold(socket)
}
