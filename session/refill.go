package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/session/internal/journal"
	"github.com/cellblock/cellblock/session/internal/spare"
)

// A store goes back when it is emptied, or returns from an older dump or a replica.
// The journal then gives it the last seconds again, and the reserve all records and
// tables. Older executions are nowhere else, so the history says that they are lost.

const stubsPerChange = 1000

var lostFailure = Failure{
	Name: "HistoryLostError", Traceback: []string{},
	Value: "The session store went back to an earlier state, and lost what it had of this execution. What it did to variables and files stands.",
}

// refill adds to the journal what the store will still lack once that is applied again.
func (b *Book) refill(ctx context.Context) error {
	if _, err := b.store.Identity(ctx, b.identity); err != nil {
		return err
	}
	all, err := decodeAll[Record](ctx, func() ([][]byte, error) { return b.store.Records(ctx) })
	if err != nil {
		return err
	}
	stored := byID(all)
	var deletions []entry
	own, err := b.reserve.records(ctx, func(d spare.Deletion) {
		if _, isBack := stored[d.ID]; isBack || d.IsCommon {
			deletions = append(deletions, entry{Change: Change{Record: Record{ID: d.ID, Epoch: d.Epoch}, Delete: true}})
		}
	})
	if err != nil {
		return err
	}
	journalled := map[executionKey]bool{}
	if err := b.eachEntry(func(e entry) {
		for _, execution := range e.Executions {
			if execution.Head != nil {
				journalled[executionKey{e.Record.ID, execution.Number}] = true
			}
		}
	}); err != nil {
		return err
	}
	var refilled, lost int
	for id, record := range own {
		old := stored[id]
		if old.Epoch > record.Epoch { // it has a new owner
			continue
		}
		if isWhole, err := b.isInStore(ctx, record, old); err != nil {
			return err
		} else if isWhole {
			continue
		}
		if err := b.lengthen(ctx, &record, &old); err != nil {
			return err
		}
		stubs, err := b.stubsFor(ctx, record, old, journalled)
		if err == nil {
			err = b.rewrite(ctx, id, stubs)
		}
		if err != nil {
			return err
		}
		refilled, lost = refilled+1, lost+len(stubs)
	}
	b.flushing.Lock()
	err = b.write(deletions)
	b.flushing.Unlock()
	if err = errors.Join(err, b.journal.Sync()); err == nil {
		b.log.Warn("the store has gone back, and is refilled from the data folder", "sessions", refilled, "lost_executions", lost)
	}
	return err
}

// isInStore reports whether old, the store's record, and its requests are the reserve's.
// Queueing a cell need not change the record.
func (b *Book) isInStore(ctx context.Context, record, old Record) (bool, error) {
	if !isSame(record, old) {
		return false, nil
	}
	own, err := b.reserve.whole(ctx, record.ID)
	if own == nil || err != nil {
		return true, err
	}
	stored, err := b.storedRequests(ctx, record.ID)
	return maps.EqualFunc(own.Requests, stored, func(_, _ *Request) bool { return true }), err
}

type executionKey struct {
	session string
	number  uint64
}

func isSame(a, b Record) bool {
	first, _ := encode(&a) // both have been encoded before
	second, _ := encode(&b)
	return bytes.Equal(first, second)
}

// stubsFor stands in for the executions that ended after old, the store's record, and
// that the journal no longer has. What was erased since then is erased again.
func (b *Book) stubsFor(ctx context.Context, record, old Record, journalled map[executionKey]bool) (stubs []ExecutionChange, err error) {
	if record.IsUnborn() {
		return nil, nil
	}
	if old.IsUnborn() { // its history may have been half copied
		old.Timeline.Last = 0
	}
	numbers := slices.DeleteFunc(slices.Clone(record.Erased), func(n uint64) bool { return slices.Contains(old.Erased, n) })
	numbers, running := append(numbers, old.RunningNumbers()...), record.RunningNumbers()
	for n := old.Timeline.Last + 1; n <= record.Timeline.Last; n++ {
		numbers = append(numbers, n)
	}
	slices.Sort(numbers)
	for _, n := range slices.Compact(numbers) {
		isErased := slices.Contains(record.Erased, n)
		isRunning := slices.Contains(running, n)
		if isRunning || n > record.Timeline.Last || (journalled[executionKey{record.ID, n}] && !isErased) {
			continue
		}
		var parts []part
		if old.ID != "" {
			if parts, err = b.window(ctx, record.ID, Window{First: n, Count: 1, Bytes: 1}); err != nil {
				return nil, err
			}
		}
		stub := ExecutionChange{Number: n, Head: &Execution{ID: uuid.NewString(), Number: n, Run: record.Run, Status: StatusRunning, Started: record.Created}}
		if len(parts) > 0 {
			stub.Head, stub.Length = parts[0].Head, parts[0].Length
		}
		switch head := stub.Head; {
		case isErased:
			if head.Status == StatusRunning {
				head.Status = StatusError
			}
			head.Code, head.Error, head.Blob, head.Erased, stub.Length = "", nil, nil, true, 0
		case head.Status == StatusRunning:
			head.Status, head.Error, head.Blob, head.Lost = StatusError, new(lostFailure), nil, true
			stub.Slots = map[int]Output{stub.Length: {Type: "error", ErrorName: lostFailure.Name, ErrorValue: lostFailure.Value, Traceback: []string{lostFailure.Name + ": " + lostFailure.Value}}}
			stub.Length++
		default:
			continue
		}
		stubs = append(stubs, stub)
	}
	return stubs, nil
}

// rewrite journals a session as the journal has it, ahead of changes that wait in memory.
func (b *Book) rewrite(ctx context.Context, id string, stubs []ExecutionChange) error {
	b.flushing.Lock()
	defer b.flushing.Unlock()
	change, err := b.reserve.whole(ctx, id)
	if change == nil || err != nil {
		return err
	}
	entries := []entry{*change}
	for some := range slices.Chunk(stubs, stubsPerChange) {
		entries = append(entries, entry{Change: Change{Record: change.Record, Executions: some}})
	}
	return b.write(entries)
}

// eachEntry visits what the feeder would apply of the journal, in order.
func (b *Book) eachEntry(visit func(entry)) error {
	for _, segment := range b.journal.Segments() {
		for at := segment.Start; at < segment.End; {
			found, err := b.journal.Read(segment, at, batchBytes)
			if err != nil && !errors.Is(err, journal.ErrDamaged) {
				return fmt.Errorf("read the journal: %w", err)
			}
			at = segment.End
			for _, raw := range found {
				if e, err := decodeEntry(raw.Payload); err == nil { // the feeder logs the others
					visit(e)
				}
				at = raw.End
			}
		}
	}
	return nil
}
