package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/session/internal/journal"
	"github.com/cellblock/cellblock/session/internal/spare"
)

const (
	// gatherDelay lets changes pile up, and keeps the feeder off the processor
	// while a short cell's reply is on its way.
	gatherDelay = 40 * time.Millisecond
	// While floodBytes come in each gatherDelay, it waits on, for floodPatience.
	floodBytes    = 256 << 10
	floodPatience = time.Second
	batchBytes    = 2 << 20
	// Applied entries stay for one to two trimIntervals, so that a Redis that
	// restarts without its last second of writes gets them again.
	trimInterval = 10 * time.Second
	garbageBatch = 256
)

// A feeder applies the journal to the store, in order.
type feeder struct {
	progress
	journal Journal
	reserve *reserve
	refill  func(context.Context) error
	store   Store
	blobs   blob.Store
	log     *slog.Logger
	litter  chan struct{} // says that a bucket may hold garbage

	// The rest belongs to run's goroutine.
	cursor   uint64 // all before this position is in the store
	feed     string // the feed that stored is about, or "" if unknown
	stored   uint64 // the store's position
	batch    *Batch // has its blobs stored, so it is retried as it is
	trimNext uint64 // the cursor at the last trim
	garbage  bool
}

func newFeeder(b *Book) *feeder {
	f := &feeder{journal: b.journal, reserve: b.reserve, refill: b.refill, store: b.store, blobs: b.blobs, log: b.log, litter: make(chan struct{}, 1), garbage: true}
	f.mark, f.isInDoubt = b.reserve.state.Mark, true
	f.news, f.hurry, f.moved = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	for _, segment := range b.journal.Segments() {
		f.written = segment.End
	}
	return f
}

func (f *feeder) run(ctx context.Context) {
	defer f.end()
	trim := time.NewTicker(trimInterval)
	defer trim.Stop()
	for ctx.Err() == nil {
		busy, err := f.step(ctx)
		if ctx.Err() != nil {
			return
		}
		if previous := f.report(f.cursor, err); err != nil && previous == nil {
			f.log.Warn("the store fails; changes wait in the journal", "error", err)
		} else if err == nil && previous != nil {
			f.log.Info("the store works again")
		}
		select {
		case <-trim.C:
			f.trim(ctx)
			continue
		default:
		}
		if err != nil {
			f.rest(ctx, retryDelay)
		} else if !busy {
			select {
			case <-f.news:
				f.gather(ctx)
			case <-f.hurry:
				select {
				case <-f.news: // the next step takes that too
				default:
				}
			case <-trim.C:
				f.trim(ctx)
			case <-ctx.Done():
			}
		}
	}
}

// gather lets a burst of output reach its clients before it is stored.
func (f *feeder) gather(ctx context.Context) {
	for end := time.Now().Add(floodPatience); time.Now().Before(end); {
		if before := f.journalEnd(); !f.rest(ctx, gatherDelay) || f.journalEnd() < before+floodBytes {
			return
		}
	}
}

func (f *feeder) journalEnd() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.written
}

// rest reports whether it was left undisturbed.
func (f *feeder) rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-f.hurry:
	case <-ctx.Done():
	}
	return false
}

// step applies at most one batch, and reports whether to go on without a rest.
func (f *feeder) step(ctx context.Context) (bool, error) {
	if f.isDoubted() {
		if err := f.resolveDoubt(ctx); err != nil {
			return false, err
		}
	}
	// Entries that come during the batch are left to gather.
	written, segments := f.journalEnd(), f.journal.Segments()
	if f.batch == nil {
		if err := f.prepare(ctx, segments, written); err != nil {
			return false, err
		}
	}
	if f.batch != nil {
		if err := f.apply(ctx); err != nil {
			return false, err
		}
	}
	if f.isDoubted() {
		return true, nil
	}
	if f.cursor >= written && f.seen().mark.Feed == "" {
		f.sign(ctx)
	}
	if _, isLocal := f.blobs.(*blob.Dir); f.garbage && isLocal {
		f.garbage = !f.collect(ctx)
	} else if f.garbage { // replies wait for the feeder, which must not wait for S3
		f.garbage = false
		wait.Wake(f.litter)
	}
	// An earlier feed goes at once: it must never be replayed after a later one.
	for _, segment := range segments {
		if segment.Feed != f.journal.Feed() && segment.End <= f.cursor {
			if err := f.trimTo(segment.End); err != nil {
				return false, err
			}
		}
	}
	return f.cursor < written, nil
}

// prepare makes the next batch, if there are entries that the store lacks.
func (f *feeder) prepare(ctx context.Context, segments []journal.Segment, written uint64) error {
	for _, segment := range segments {
		if f.cursor >= segment.End {
			continue
		}
		if f.feed != segment.Feed {
			stored, err := f.store.Position(ctx, segment.Feed)
			if err != nil {
				return err
			}
			// A feed's first batch would fit any store.
			if isSound, err := f.check(ctx); !isSound {
				return err
			}
			if f.feed, f.stored = segment.Feed, stored; stored > 0 {
				f.reach(spare.Mark{Feed: f.feed, Position: stored})
			}
		}
		if f.cursor = min(max(f.cursor, f.stored, segment.Start), segment.End); f.cursor == segment.End {
			continue
		}
		entries, err := f.journal.Read(segment, f.cursor, batchBytes)
		if err != nil && !errors.Is(err, journal.ErrDamaged) {
			return fmt.Errorf("read the journal: %w", err)
		}
		if len(entries) == 0 {
			f.log.Warn("the torn end of a journal segment is dropped", "bytes", segment.End-f.cursor)
			f.cursor = segment.End
			continue
		}
		batch := &Batch{Feed: f.feed, From: f.stored, To: entries[len(entries)-1].End}
		for i, change := range coalesce(entries, f.log) {
			// A second try from here overwrites the blobs of the first.
			packer := packer{f.blobs, change.Record.ID, fmt.Sprintf("%s-%x-%d", batch.Feed, f.cursor, i)}
			update, err := packer.update(ctx, change)
			if err != nil {
				return fmt.Errorf("store a large output: %w", err)
			}
			batch.Updates = append(batch.Updates, update)
		}
		f.batch = batch
		return nil
	}
	f.cursor = max(f.cursor, written) // after a rewind, the rest may be trimmed away
	return nil
}

func (f *feeder) apply(ctx context.Context) error {
	receipt, err := f.store.Apply(ctx, *f.batch)
	if errors.Is(err, ErrPosition) {
		f.cursor, f.feed, f.batch = 0, "", nil
		f.doubt()
		return nil
	} else if err != nil {
		return err
	}
	for _, id := range receipt.Refused {
		f.log.Warn("a change is refused: the session is deleted, or has a newer epoch", "session", id)
	}
	f.cursor, f.stored, f.batch = f.batch.To, f.batch.To, nil
	f.reach(spare.Mark{Feed: f.feed, Position: f.stored})
	f.garbage = f.garbage || receipt.Garbage
	return nil
}

// check reports whether the store has all that it was given, and raises a doubt if not.
// Any goroutine may call it.
func (f *feeder) check(ctx context.Context) (bool, error) {
	if f.isDoubted() {
		return false, nil
	}
	isSound, err := f.hasMark(ctx)
	if err == nil && !isSound {
		f.doubt()
	}
	return isSound, err
}

func (f *feeder) hasMark(ctx context.Context) (bool, error) {
	mark := f.seen().mark
	if mark.Feed == "" {
		return true, nil
	}
	stored, err := f.store.Position(ctx, mark.Feed)
	return err == nil && stored >= mark.Position, err
}

// resolveDoubt refills a store that has gone back, and applies the journal again.
func (f *feeder) resolveDoubt(ctx context.Context) error {
	isSound, err := f.hasMark(ctx)
	if err == nil && !isSound {
		err = f.refill(ctx)
	}
	if err != nil {
		return err
	}
	if !isSound {
		f.cursor, f.trimNext, f.feed, f.batch = 0, 0, "", nil
	}
	f.resolve(!isSound)
	return nil
}

// sign leaves a mark in a store that has none of this data folder's, so that it
// can't be emptied unnoticed.
func (f *feeder) sign(ctx context.Context) {
	feed := f.journal.Feed()
	stored, err := f.store.Position(ctx, feed)
	if err == nil && stored == 0 {
		_, err = f.store.Apply(ctx, Batch{Feed: feed, To: 1})
	}
	if f.feed = ""; err == nil { // else the next step tries again
		f.reach(spare.Mark{Feed: feed, Position: max(stored, 1)})
	}
}

func (f *feeder) trim(ctx context.Context) {
	if isSound, _ := f.check(ctx); !isSound || f.batch != nil { // the next batch reports an error
		return
	}
	f.journal.Seal()
	if err := f.trimTo(f.trimNext); err != nil {
		f.log.Warn("the journal is not trimmed", "error", err)
	}
	f.trimNext = f.cursor
}

// trimTo can be called by any goroutine.
func (f *feeder) trimTo(position uint64) error {
	f.saveReserve()
	return f.journal.Trim(position)
}

// saveReserve never holds up a trim, which may be how a full disk gets room.
func (f *feeder) saveReserve() {
	if err := f.reserve.save(f.seen().mark); err != nil {
		f.log.Warn("the data folder's copy of the records is behind the store", "error", err)
	}
}

func (f *feeder) collectInBackground(ctx context.Context) {
	for {
		select {
		case <-f.litter:
		case <-ctx.Done():
			return
		}
		for !f.collect(ctx) && wait.Sleep(ctx, trimInterval) {
		}
	}
}

// collect reports whether it could delete the blobs that the store no longer refers to.
func (f *feeder) collect(ctx context.Context) bool {
	err := f.deleteGarbage(ctx)
	if err != nil && ctx.Err() == nil {
		f.log.Warn("unused blobs are not deleted yet", "error", err)
	}
	return err == nil
}

func (f *feeder) deleteGarbage(ctx context.Context) error {
	for isMore := true; isMore; {
		keys, err := f.store.Garbage(ctx, garbageBatch)
		if err != nil {
			return err
		}
		for _, key := range keys {
			remove := f.blobs.Delete
			if strings.HasSuffix(key, "/") {
				remove = f.blobs.DeletePrefix
			}
			if err := remove(ctx, key); err != nil {
				return err
			}
		}
		if len(keys) > 0 {
			if err := f.store.ForgetGarbage(ctx, keys); err != nil {
				return err
			}
		}
		isMore = len(keys) == garbageBatch
	}
	return nil
}
