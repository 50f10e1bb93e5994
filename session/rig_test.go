package session_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/redistest"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/embedded"
	"github.com/cellblock/cellblock/session/redisstore"
	"github.com/cellblock/cellblock/session/sessiontest"
)

var epoch = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

// A rig is a book on a real store.
type rig struct {
	*testing.T
	*session.Book
	dir    string
	redis  *redistest.Server  // nil for the embedded store
	memory *sessiontest.Store // stands in for either
}

func newRig(t *testing.T, redis *redistest.Server) *rig {
	return (&rig{T: t, redis: redis}).start()
}

func (r *rig) start() *rig {
	r.dir = r.TempDir()
	r.open()
	r.Cleanup(func() { r.check(r.Close()) })
	return r
}

// onBothStores also holds the simulation's store to the same contract.
func onBothStores(t *testing.T, test func(*rig)) {
	t.Run("embedded", func(t *testing.T) { test(newRig(t, nil)) })
	t.Run("redis", func(t *testing.T) { test(newRig(t, redistest.Start(t))) })
	t.Run("memory", func(t *testing.T) { test((&rig{T: t, memory: sessiontest.NewStore()}).start()) })
}

func (r *rig) open() {
	var store session.Store
	if r.redis != nil {
		r.eventually("Redis answers", func() bool {
			opened, err := redisstore.Open(r.Context(), r.redis.URL())
			store = opened
			return err == nil
		})
	} else if r.memory != nil {
		store = r.memory
	} else {
		store = must(embedded.Open(r.path("store.db")))
	}
	r.Book = must(session.OpenBook(r.Context(), r.dir, store, must(blob.OpenDir(r.path("blobs"))), nil))
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

// saveJournal copies the journal as a kill would leave it now.
func (r *rig) saveJournal() fs.FS {
	r.check(r.Flush())
	saved := r.TempDir()
	r.check(os.CopyFS(saved, os.DirFS(r.path("journal"))))
	return os.DirFS(saved)
}

func (r *rig) reopenWith(journal fs.FS) {
	r.check(r.Close())
	r.check(os.RemoveAll(r.path("journal")))
	r.check(os.CopyFS(r.path("journal"), journal))
	r.open()
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// files returns the contents of the files under a folder, once the book has stored all.
func (r *rig) files(folder string) (contents []string) {
	r.check(r.WaitStored(r.Context()))
	r.check(filepath.WalkDir(r.path(folder), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			contents = append(contents, string(must(os.ReadFile(path))))
		}
		return err
	}))
	return contents
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("timed out waiting until %s", what)
		}
	}
}

// A writer stands for a session's goroutine.
type writer struct {
	*session.Recorder
	rig    *rig
	record session.Record
}

func (r *rig) writer(id string) *writer {
	return &writer{session.NewRecorder(session.RecorderLimits{}), r, session.Record{ID: id, Epoch: 1}}
}

func (w *writer) commit() { w.rig.Append(session.Change{Record: w.record, Executions: w.Drain()}) }

func (w *writer) begin(code string) uint64 {
	w.record.Timeline.Last++
	w.Begin(session.Execution{ID: "e", Number: w.record.Timeline.Last, Code: code, Started: epoch})
	return w.record.Timeline.Last
}

// run records a whole cell, with a change for each message.
func (w *writer) run(code string, messages ...*wire.Message) uint64 {
	number := w.begin(code)
	for _, m := range messages {
		w.Observe(number, m)
		w.commit()
	}
	w.Finish(number, session.Outcome{Status: session.StatusOK, At: epoch.Add(time.Second)})
	w.commit()
	return number
}

func (w *writer) read(number uint64) session.Execution {
	whole := must(w.rig.Execution(w.rig.Context(), w.record, number))
	// Every test that reads an execution also checks its streamed form.
	var text bytes.Buffer
	var streamed session.Execution
	w.rig.check(w.rig.WriteExecution(w.rig.Context(), w.record, number, &text))
	if w.rig.check(json.Unmarshal(text.Bytes(), &streamed)); !reflect.DeepEqual(streamed, whole) {
		w.rig.Fatalf("execution %d was streamed as %.2000s", number, &text)
	}
	return whole
}

func (w *writer) page(q session.Query) session.Page {
	return must(w.rig.History(w.rig.Context(), w.record, q))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func asJSON(value any) string { return string(must(json.Marshal(value))) }

func same(t testing.TB, got, want any) {
	t.Helper()
	g, w := asJSON(got), asJSON(want)
	at := 0
	for at < min(len(g), len(w)) && g[at] == w[at] {
		at++
	}
	if from := max(0, at-100); g != w {
		t.Fatalf("differs at byte %d:\n got %.400s\nwant %.400s", at, g[from:], w[from:])
	}
}

// brief describes outputs in a word each.
func brief(outputs []session.Output) []string {
	words := []string{}
	for _, o := range outputs {
		words = append(words, o.Name+o.ErrorName+":"+o.Text+string(o.Data["text/plain"]))
	}
	return words
}

func message(msgType, content string) *wire.Message {
	return &wire.Message{Channel: wire.IOPub, Type: msgType, Content: json.RawMessage(content)}
}

func stream(name, text string) *wire.Message {
	return message("stream", asJSON(map[string]string{"name": name, "text": text}))
}

func stdout(text string) *wire.Message { return stream("stdout", text) }

func bundle(msgType, id, text string) *wire.Message {
	return message(msgType, fmt.Sprintf(`{"data":{"text/plain":%s},"transient":{"display_id":%q}}`, asJSON(text), id))
}

func display(id, text string) *wire.Message { return bundle("display_data", id, text) }
func update(id, text string) *wire.Message  { return bundle("update_display_data", id, text) }

func clearOutput(wait bool) *wire.Message {
	return message("clear_output", fmt.Sprintf(`{"wait":%t}`, wait))
}

func failure(name string) *wire.Message {
	return message("error", fmt.Sprintf(`{"ename":%q,"evalue":"v","traceback":["t"]}`, name))
}

// large is text that goes to a blob.
func large(word string) string { return strings.Repeat(word, 66_000/len(word)) }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomText(random *rand.Rand) (text string) {
	for range random.IntN(8) {
		text += pick(random, "a", "bc", "é", "😀", "\n", "\n", "\r", "\r\n", "\b", "\x00", strings.Repeat("x", 300))
	}
	return text
}

func randomMessage(random *rand.Rand) *wire.Message {
	id, text := pick(random, "", "a", "b"), randomText(random)
	if random.IntN(4) == 0 {
		text += "\x1b[A" + randomText(random)
	}
	if random.IntN(60) == 0 {
		text += large("é.")
	}
	switch random.IntN(40) {
	case 0:
		return clearOutput(random.IntN(3) > 0)
	case 1:
		return failure("E")
	case 2:
		return bundle("execute_result", id, text)
	case 3, 4:
		return display(id, text)
	case 5, 6:
		return update(id, text)
	case 7, 8, 9, 10:
		return stream("stderr", text)
	}
	return stdout(text)
}
