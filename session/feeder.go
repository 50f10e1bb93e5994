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
	journal *journal.Journal
	store   Store
	blobs   blob.Store
	log     *slog.Logger
	doubt   chan struct{} // asks for a look at the store's position
	litter  chan struct{} // says that a bucket may hold garbage

	// The rest belongs to run's goroutine.
	cursor   uint64 // all before this position is in the store
	feed     string // the feed that stored is about, or "" if unknown
	stored   uint64 // the store's position
	batch    *Batch // has its blobs stored, so it is retried as it is
	trimNext uint64 // the cursor at the last trim
	garbage  bool
}

func newFeeder(j *journal.Journal, store Store, blobs blob.Store, log *slog.Logger) *feeder {
	f := &feeder{journal: j, store: store, blobs: blobs, log: log, doubt: make(chan struct{}, 1), litter: make(chan struct{}, 1), garbage: true}
	f.news, f.hurry, f.moved = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	for _, segment := range j.Segments() {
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
			case <-f.doubt:
				f.verify(ctx)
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
	if _, isLocal := f.blobs.(*blob.Dir); f.garbage && isLocal {
		f.garbage = !f.collect(ctx)
	} else if f.garbage { // replies wait for the feeder, which must not wait for S3
		f.garbage = false
		wait.Wake(f.litter)
	}
	// An earlier feed goes at once: it must never be replayed after a later one.
	for _, segment := range segments {
		if segment.Feed != f.journal.Feed() && segment.End <= f.cursor {
			if err := f.journal.Trim(segment.End); err != nil {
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
			f.feed, f.stored = segment.Feed, stored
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
		f.rewind()
		return nil
	} else if err != nil {
		return err
	}
	for _, id := range receipt.Refused {
		f.log.Warn("a change is refused: the session is deleted, or has a newer epoch", "session", id)
	}
	f.cursor, f.stored, f.batch = f.batch.To, f.batch.To, nil
	f.garbage = f.garbage || receipt.Garbage
	return nil
}

// rewind goes back to wherever the store is, as far as the journal reaches.
func (f *feeder) rewind() {
	f.log.Warn("the store has forgotten changes; those still in the journal are applied again")
	f.cursor, f.trimNext, f.feed, f.batch = 0, 0, "", nil
}

// verify reports whether the store is known to have all that it was given.
func (f *feeder) verify(ctx context.Context) bool {
	if len(f.journal.Segments()) == 0 || f.batch != nil || f.feed != f.journal.Feed() {
		return false
	}
	stored, err := f.store.Position(ctx, f.feed)
	if err != nil {
		return false // the next batch reports it
	}
	if stored != f.stored {
		f.rewind()
		return false
	}
	return true
}

func (f *feeder) trim(ctx context.Context) {
	if !f.verify(ctx) {
		return
	}
	f.journal.Seal()
	if err := f.journal.Trim(f.trimNext); err != nil {
		f.log.Warn("the journal is not trimmed", "error", err)
	}
	f.trimNext = f.cursor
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
