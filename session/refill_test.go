package session_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cellblock/cellblock/internal/redistest"
	"github.com/cellblock/cellblock/session"
)

// Whenever Redis goes back, records and variables are as they were written, and each
// execution is whole or says that it is lost.
func TestAStoreThatGoesBackIsRefilled(t *testing.T) {
	r := newRig(t, redistest.Start(t, "--appendonly", "no"))
	random, client := rand.New(rand.NewPCG(1, 2)), r.redisClient()
	writers, tables := map[string]*writer{}, map[string]map[string]session.Variable{}
	var lost, whole int
	for step := range 400 {
		ids := slices.Sorted(maps.Keys(writers))
		if len(ids) < 3 {
			id := fmt.Sprintf("s%03d", step)
			writers[id], tables[id] = r.writer(id), map[string]session.Variable{}
			writers[id].record.Sandbox = id
			writers[id].commit()
			continue
		}
		id := pick(random, ids...)
		w, table := writers[id], tables[id]
		switch n := random.IntN(40); {
		case n == 0:
			r.Append(session.Change{Record: w.record, Delete: true})
			delete(writers, id)
		case n < 3:
			r.check(r.WaitStored(r.Context()))
			r.check(client.Save(r.Context()).Err())
		case n < 5:
			r.check(r.Close()) // empties the journal
			r.open()
			r.check(r.Own(r.Context(), must(r.Records(r.Context()))))
		case n < 6:
			r.reopenWith(r.saveJournal())
		case n < 7:
			r.check(client.FlushAll(r.Context()).Err())
		case n < 9:
			r.redis.Restart()
		case n < 11:
			w.record.Epoch++
			w.commit()
		case n < 20:
			name, change := pick(random, "a", "b", "c"), &session.VariableChange{Reset: n == 11}
			if change.Reset {
				clear(table)
			}
			if delete(table, name); n > 14 {
				table[name] = session.Variable{Name: name, Preview: fmt.Sprint(step)}
				change.Set = []session.Variable{table[name]}
			} else {
				change.Removed = []string{name}
			}
			w.record.LinkReceived++
			r.Append(session.Change{Record: w.record, Variables: change})
		case n < 35:
			w.run(fmt.Sprint(w.record.Timeline.Last+1), stdout("out"))
		default:
			r.awaitStore()
			records := must(r.Records(r.Context()))
			same(r, len(records), len(ids))
			for i, id := range ids {
				w, want := writers[id], []session.Variable{}
				for _, name := range slices.Sorted(maps.Keys(tables[id])) {
					want = append(want, tables[id][name])
				}
				history := w.page(session.Query{Limit: 1000}).Executions
				same(r, []any{records[i], must(r.Variables(r.Context(), id)), len(history)}, []any{w.record, want, w.record.Timeline.Last})
				for _, e := range history {
					if e.Lost {
						lost++
						continue
					}
					whole++
					same(r, []any{e.Code, e.Status, brief(e.Outputs)}, []any{fmt.Sprint(e.Number), "ok", []string{"stdout:out"}})
				}
			}
		}
	}
	if lost == 0 || whole == 0 {
		t.Fatalf("%d executions were lost, and %d whole", lost, whole)
	}
}

func TestAnOlderDumpBringsBackNothingErasedAndLeavesNothingRunning(t *testing.T) {
	r := newRig(t, redistest.Start(t, "--appendonly", "no"))
	w := r.writer("s")
	w.record.Sandbox = "box"
	w.run("private", stdout("private"))
	w.record.Running = fmt.Appendf(nil, `[{"number":%d}]`, w.begin("slow"))
	w.Observe(2, stdout("begun"))
	w.commit()
	r.check(r.WaitStored(r.Context()))
	r.check(r.redisClient().Save(r.Context()).Err())

	w.Finish(2, session.Outcome{Status: session.StatusOK})
	w.record.Running, w.record.Erased = nil, []uint64{1}
	w.commit()
	r.check(r.Erase(r.Context(), w.record, 1))
	r.redis.Restart()
	r.awaitStore()
	erased, slow := w.read(1), w.read(2)
	same(r, []any{erased.Erased, erased.Code, brief(erased.Outputs)}, []any{true, "", []string{}})
	same(r, []any{slow.Lost, slow.Code, slow.Status, brief(slow.Outputs)}, []any{true, "slow", "error", []string{"stdout:begun", "HistoryLostError:"}})
}

func TestWhatAnotherNodeDeletedStaysDeleted(t *testing.T) {
	redis := redistest.Start(t, "--appendonly", "no")
	maker, deleter := newRig(t, redis), newRig(t, redis)
	deleteElsewhere := func(id string, lastActivity time.Time) {
		record := session.Record{ID: id, Epoch: session.EpochOf(1), Sandbox: "box", LastActivity: lastActivity}
		maker.Append(session.Change{Record: record})
		maker.check(maker.WaitStored(t.Context()))
		maker.check(maker.Close())
		record.Epoch = session.EpochOf(2)
		deleter.Append(session.Change{Record: record, Delete: true})
		deleter.check(deleter.WaitStored(t.Context()))
	}
	deleteElsewhere("long-ago", time.Now().Add(-2*session.TombstoneLife))
	maker.check(deleter.redisClient().Del(t.Context(), "cellblock:deleted:long-ago").Err()) // as when it expires
	maker.open()
	same(t, len(must(maker.Recover(t.Context()))), 0)
	maker.check(maker.Own(t.Context(), nil))

	deleteElsewhere("before-a-flush", time.Now())
	deleter.check(deleter.Close()) // empties the journal
	deleter.open()
	deleter.check(deleter.Own(t.Context(), nil))
	deleter.check(deleter.redisClient().FlushAll(t.Context()).Err())
	deleter.awaitStore()
	maker.open()
	same(t, len(must(maker.Recover(t.Context()))), 0)
}
