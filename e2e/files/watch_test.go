package files

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func (b box) session() *client.Session {
	c, err := client.New(b.g.URL, &client.Options{Token: harness.Token})
	must(b.t, err)
	return c.Session(b.id)
}

// A watch hands over its events only as they are asked for.
type watch struct {
	t      *testing.T
	events chan client.FileEvent
	err    error // once events is closed
}

func (b box) watch(path string, o client.WatchOptions) *watch {
	b.t.Helper()
	w, session := &watch{t: b.t, events: make(chan client.FileEvent)}, b.session()
	go func() {
		defer close(w.events)
		w.err = session.WatchFiles(b.t.Context(), path, &o, func(event client.FileEvent) error {
			select {
			case w.events <- event:
			case <-b.t.Context().Done():
			}
			return nil
		})
	}()
	w.expect("start ")
	return w
}

func (w *watch) next() (client.FileEvent, bool) {
	w.t.Helper()
	select {
	case event, isOpen := <-w.events:
		return event, isOpen
	case <-time.After(harness.Patience):
		w.t.Fatal("no event came")
		return client.FileEvent{}, false
	}
}

// expect takes exactly these events, and gives the last.
func (w *watch) expect(wanted ...string) (event client.FileEvent) {
	w.t.Helper()
	for _, want := range wanted {
		var isOpen bool
		if event, isOpen = w.next(); !isOpen {
			w.t.Fatalf("the watch ended before %q: %v", want, w.err)
		}
		equal(w.t, event.Type+" "+event.Name, want)
	}
	return event
}

// skipTo takes events up to this one.
func (w *watch) skipTo(want string) {
	w.t.Helper()
	for event, isOpen := w.next(); event.Type+" "+event.Name != want; event, isOpen = w.next() {
		if !isOpen {
			w.t.Fatalf("the watch ended before %q: %v", want, w.err)
		}
	}
}

func (w *watch) end() error {
	w.t.Helper()
	for _, isOpen := w.next(); isOpen; _, isOpen = w.next() {
	}
	return w.err
}

func TestWatchingAFolder(t *testing.T) {
	b := newBox(t, nil)
	b.shell("mkdir -p w/old")
	deep, flat := b.watch("w", client.WatchOptions{Recursive: true, Entries: true}), b.watch("w", client.WatchOptions{})

	b.call("PUT", file("w/old/a"), "12").Expect(200)
	written := deep.expect("create old/a", "write old/a")
	equal(t, written.Path, "/workspace/w/old/a")
	equal(t, written.Entry.Size, 2)
	b.call("PUT", file("w/old/a"), "123").Expect(200)
	deep.expect("write old/a")
	b.checkpoint()
	fork := box{t, b.g, b.g.Own(t, b.call("POST", "fork", nil).Expect(201).Object()["sessions"].([]any)[0].(object)["id"].(string))}
	fork.shell("touch w/theirs; while grep -qa 'file[s].{' /proc/[0-9]*/cmdline; do sleep 0.02; done")

	b.shell("echo 4 >> w/old/a; chmod 600 w/old/a; mv w/old/a w/b; rm w/b; mkdir w/new")
	deep.expect("write old/a", "chmod old/a", "rename old/a", "create b", "remove b", "create new")
	equal(t, flat.expect("create b").Entry, nil)
	flat.skipTo("create new")

	var archive bytes.Buffer
	packer := tar.NewWriter(&archive)
	must(t, errors.Join(packer.AddFS(fstest.MapFS{"d/f": {Data: []byte("x"), Mode: 0o644}, "d": {Mode: fs.ModeDir | 0o755}}), packer.Close()))
	b.call("PUT", "files/archive?path=w/new", &archive).Expect(200)
	deep.expect("create new/d", "create new/d/f", "write new/d/f")
	b.shell("mv w/new away; touch away/d/unseen; mkdir w/last")
	deep.skipTo("rename new")
	deep.expect("create last")

	b.shell("rm -r w")
	for _, w := range []*watch{deep, flat} {
		if err := w.end(); !errors.Is(err, client.ErrNotFound) {
			t.Errorf("without its folder, a watch ended with %v", err)
		}
	}
	b.call("GET", "files/watch?path=w", nil).Expect(404)
	b.call("GET", "files/watch?path=away/d/f", nil).Expect(409, "not a folder")
	b.call("GET", "files/watch?path=/.cellblock/link", nil).Expect(403)
	b.call("GET", "files/watch?timeout=0", nil).Expect(400, "timeout")
	must(t, b.watch("", client.WatchOptions{Timeout: time.Second}).end())
}

func TestAWatchEndsWithItsSandbox(t *testing.T) {
	b := newBox(t, nil)
	for _, route := range []string{"POST hibernate", "DELETE "} {
		w := b.watch("", client.WatchOptions{})
		method, action, _ := strings.Cut(route, " ")
		if b.g.Call(t, method, strings.TrimSuffix(b.path(action), "/"), nil).Status >= 300 {
			t.Fatalf("%s failed during a watch", route)
		}
		if err := w.end(); err == nil || !strings.Contains(err.Error(), "the watch was cut short") {
			t.Fatalf("after %s the watch ended with %v", route, err)
		}
	}
}

func TestMetadataStaysWithItsFile(t *testing.T) {
	b, metadata := newBox(t, nil), map[string]string{"Author": "Zoë", "empty": ""}
	const shown = `"metadata":{"Author":"Zoë","empty":""}`
	_, err := b.session().Upload(t.Context(), "a", strings.NewReader("x"), &client.UploadOptions{Metadata: metadata, Mode: 0o444})
	must(t, err)
	b.call("POST", "files/move?path=a&to=d/b", nil).Expect(200, shown)
	b.shell(`python -Sc 'import os; os.setxattr("d", "user.e2b.kind", b"folder"); os.setxattr("d", "user.other", b"\xff")'`)
	b.call("POST", "restart", nil).Expect(200)
	b.call("POST", "hibernate", nil).Expect(200)
	fork := box{t, b.g, b.g.Own(t, b.call("POST", "fork", nil).Expect(201).Object()["sessions"].([]any)[0].(object)["id"].(string))}
	fork.call("GET", "files/list?depth=2", nil).Expect(200, shown, `"metadata":{"kind":"folder"}`)
	equal(t, fork.shell(`python -Sc 'import os; print(os.getxattr("d", "user.other"))'`), `b'\xff'`)
	equal(t, fork.call("PUT", file("d/b"), "new").Expect(200).Object()["metadata"], nil)

	for given, want := range map[string]string{
		`{"a": 1}`: "JSON object of strings", `{"": "x"}`: "1 to 246 bytes", `{"a": "` + strings.Repeat("x", 4096) + `"}`: "4096 bytes",
	} {
		b.call("PUT", file("d/b")+"&metadata="+url.QueryEscape(given), "new").Expect(400, want)
	}
	content, err := io.ReadAll(b.open("GET", file("d/b"), ""))
	must(t, err)
	equal(t, string(content), "x")
}
