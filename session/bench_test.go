package session_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/redistest"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/embedded"
	"github.com/cellblock/cellblock/session/redisstore"
)

// BenchmarkHistory shows what a history's length costs. "cell" includes the
// feeder's work only as far as that competes for the processor.
func BenchmarkHistory(b *testing.B) {
	for _, kind := range []string{"embedded", "redis"} {
		b.Run(kind, func(b *testing.B) {
			dir := b.TempDir()
			var store session.Store
			if kind == "redis" {
				store = must(redisstore.Open(b.Context(), redistest.Start(b).URL()))
			} else {
				store = must(embedded.Open(filepath.Join(dir, "store.db")))
			}
			book := must(session.OpenBook(b.Context(), filepath.Join(dir, "journal"), store, must(blob.OpenDir(filepath.Join(dir, "blobs"))), nil))
			defer func() { _ = book.Close() }()
			recorder, record, result := session.NewRecorder(session.RecorderLimits{}), session.Record{ID: "s"}, bundle("execute_result", "", "2")
			cell := func() error {
				record.Timeline.Last++
				recorder.Begin(session.Execution{Number: record.Timeline.Last, Code: "1+1", Started: epoch})
				recorder.Observe(record.Timeline.Last, result)
				recorder.Finish(record.Timeline.Last, session.Outcome{Status: session.StatusOK, At: epoch})
				book.Append(session.Change{Record: record, Executions: recorder.Drain()})
				return book.Flush()
			}
			measure := func(name string, step func() error) {
				b.Run(name, func(b *testing.B) {
					must(0, book.Settle(b.Context()))
					for b.Loop() {
						must(0, step())
					}
				})
			}
			for _, length := range []uint64{100, 100_000} {
				for record.Timeline.Last < length {
					must(0, cell())
				}
				measure(fmt.Sprint(length, "/page"), func() error {
					_, err := book.History(b.Context(), record, session.Query{Descending: true})
					return err
				})
				measure(fmt.Sprint(length, "/cell"), cell)
				measure(fmt.Sprint(length, "/stored"), func() error {
					must(0, cell())
					return book.Settle(b.Context())
				})
			}
		})
	}
}
