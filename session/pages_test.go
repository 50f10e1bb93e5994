package session_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/redistest"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/sessiontest"
)

// A meteredStore notes how much of a session, apart from its history, was written last.
type meteredStore struct {
	*sessiontest.Store
	written int
}

func (s *meteredStore) Apply(ctx context.Context, batch session.Batch) (session.Receipt, error) {
	for _, update := range batch.Updates {
		s.written = len(update.Record)
		for _, table := range update.Tables {
			for _, value := range table.Values {
				s.written += len(value)
			}
		}
	}
	return s.Store.Apply(ctx, batch)
}

// A branching session runs beside a model of it: the executions that each state is made of.
type branching struct {
	*writer
	live   []uint64
	points [][]uint64 // for each of the record's checkpoints
}

func (b *branching) cell() { b.live = append(slices.Clip(b.live), b.run("")) }

func (b *branching) checkpoint(at int) {
	b.record.Checkpoints = slices.Clone(b.record.Checkpoints)
	b.record.Checkpoints[at], b.points[at] = session.Checkpoint{Timeline: b.record.Timeline}, b.live
}

func (b *branching) rollBack(to session.Checkpoint, live []uint64) {
	b.record.Timeline, b.record.Recovery, b.live = b.record.Timeline.RolledBackTo(to.Timeline), &to, live
	b.record.Epoch++
}

func (b *branching) step(random *rand.Rand) {
	at := random.IntN(len(b.points))
	switch n := random.IntN(20); {
	case n < 6:
		b.cell()
	case n < 12: // an atomic cell fails
		before, live := session.Checkpoint{Timeline: b.record.Timeline}, b.live
		b.cell()
		b.rollBack(before, live)
	case n < 17:
		b.checkpoint(at)
	case n < 18:
		b.rollBack(b.record.Checkpoints[at], b.points[at])
	default:
		if number := b.run(""); random.IntN(2) == 0 {
			b.record.Erased = append(slices.Clip(b.record.Erased), number)
		}
		b.live = append(slices.Clip(b.live), b.record.Timeline.Last)
	}
	b.commit()
}

// reload goes on with the stored record, as the next gateway would.
func (b *branching) reload() {
	records := must(b.rig.Recover(b.rig.Context()))
	b.rig.check(b.rig.Own(b.rig.Context(), records))
	stored := records[slices.IndexFunc(records, func(r session.Record) bool { return r.ID == b.record.ID })]
	same(b.rig, []any{stored, must(b.rig.Record(b.rig.Context(), stored.ID))}, []any{b.record, b.record})
	b.record = stored
	var live []uint64
	for query := (session.Query{Limit: 1000}); query.After < stored.Timeline.Last; {
		for _, e := range b.page(query).Executions {
			if query.After = e.Number; !e.Undone {
				live = append(live, e.Number)
			}
		}
	}
	same(b.rig, live, b.live)
}

func newBranching(r *rig) *branching {
	b := &branching{writer: r.writer("s"), points: make([][]uint64, 3)}
	b.record.Sandbox, b.record.Checkpoints = "box", make([]session.Checkpoint, 3)
	return b
}

func TestACommitDoesNotGrowWithItsSession(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			store, disk, r := &meteredStore{Store: sessiontest.NewStore()}, &sessiontest.Disk{}, &rig{T: t}
			blobs := must(blob.OpenDir(t.TempDir()))
			open := func() { r.Book = must(session.OpenBookIn(t.Context(), disk.Open(), store, blobs, nil)) }
			open()
			defer func() { r.check(r.Close()) }()
			random, b := rand.New(rand.NewPCG(seed, 1)), newBranching(r)
			for step := range 1500 {
				b.step(random)
				// Six lists at their longest, and a page.
				if r.check(r.WaitStored(t.Context())); store.written > 3000 {
					t.Fatalf("step %d wrote %d bytes, with %d spans undone", step, store.written, len(b.record.Timeline.Undone))
				}
				if step%500 != 499 {
					continue
				}
				if r.check(r.Close()); step == 999 { // the store is emptied
					store.Store = sessiontest.NewStore()
				}
				open()
				if b.reload(); step == 499 { // it goes on as a fork
					b.rollBack(b.record.Checkpoints[0], b.points[0])
					b.record.ID = "fork"
					r.check(r.CopyHistory(t.Context(), "s", b.record, b.record.Timeline.Last))
					r.Append(session.Change{Record: session.Record{ID: "s", Epoch: b.record.Epoch}, Delete: true})
				}
				b.commit()
				r.check(r.WaitStored(t.Context()))
			}
			if undone, erased := len(b.record.Timeline.Undone), len(b.record.Erased); undone < 100 || erased < 50 {
				t.Fatalf("only %d spans were undone, and %d executions erased", undone, erased)
			}
		})
	}
}

func TestAnOlderRecordOpensWholeAndShrinks(t *testing.T) {
	r := newRig(t, redistest.Start(t))
	b, random, client := newBranching(r), rand.New(rand.NewPCG(1, 1)), r.redisClient()
	for range 600 {
		b.step(random)
	}
	r.check(r.Close())
	r.check(client.HSet(t.Context(), "cellblock:record:s", "json", asJSON(b.record)).Err())
	for _, form := range []string{"as an older release wrote it", "with its pages evicted"} {
		r.check(client.Del(t.Context(), "cellblock:pages:s").Err())
		r.open()
		b.reload()
		b.commit()
		r.check(r.Close())
		if size := len(must(client.HGet(t.Context(), "cellblock:record:s", "json").Result())); size*2 > len(asJSON(b.record)) {
			t.Fatalf("a record %s still has %d of %d bytes", form, size, len(asJSON(b.record)))
		}
	}
	other := newRig(t, r.redis) // a node without a copy of its own
	same(t, must(other.Record(t.Context(), "s")), b.record)
}
