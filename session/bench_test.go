package session_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/redistest"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/embedded"
	"github.com/cellblock/cellblock/session/redisstore"
)

// BenchmarkHistory shows what a history's length costs: the medians of a short
// and a long one, which take turns. "cell" includes the feeder's work only as far as
// that competes for the processor.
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
			book := must(session.OpenBook(b.Context(), dir, store, must(blob.OpenDir(filepath.Join(dir, "blobs"))), nil))
			defer func() { _ = book.Close() }()
			short, long := newBenchHistory(book, "short", 100), newBenchHistory(book, "long", 100_000)
			for _, step := range []struct {
				name string
				do   func(*benchHistory)
			}{
				{"page", func(h *benchHistory) { must(book.History(b.Context(), h.record, session.Query{Descending: true})) }},
				{"cell", (*benchHistory).addCell},
				{"stored", func(h *benchHistory) { h.addCell(); must(0, book.WaitStored(b.Context())) }},
			} {
				b.Run(step.name, func(b *testing.B) {
					must(0, book.WaitStored(b.Context()))
					turns, took := []*benchHistory{short, long}, map[*benchHistory][]time.Duration{}
					for b.Loop() {
						slices.Reverse(turns)
						for _, h := range turns {
							began := time.Now()
							step.do(h)
							took[h] = append(took[h], time.Since(began))
						}
					}
					for h, times := range took {
						slices.Sort(times)
						b.ReportMetric(float64(times[len(times)/2]), "ns/"+h.record.ID)
					}
				})
			}
		})
	}
}

type benchHistory struct {
	book     *session.Book
	recorder *session.Recorder
	record   session.Record
}

func newBenchHistory(book *session.Book, id string, length int) *benchHistory {
	h := &benchHistory{book, session.NewRecorder(session.RecorderLimits{}), session.Record{ID: id}}
	for range length {
		h.addCell()
	}
	return h
}

var benchResult = bundle("execute_result", "", "2")

func (h *benchHistory) addCell() {
	h.record.Timeline.Last++
	number := h.record.Timeline.Last
	h.recorder.Begin(session.Execution{Number: number, Code: "1+1", Started: epoch})
	h.recorder.Observe(number, benchResult)
	h.recorder.Finish(number, session.Outcome{Status: session.StatusOK, At: epoch})
	h.book.Append(session.Change{Record: h.record, Executions: h.recorder.Drain()})
	must(0, h.book.Flush())
}
