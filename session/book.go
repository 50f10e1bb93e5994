package session

import (
	"context"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/refusal"
	"github.com/cellblock/cellblock/internal/wait"
)

const (
	// roomBytes of changes may wait in memory before WaitRoom blocks.
	roomBytes    = 32 << 20
	syncInterval = time.Second
	retryDelay   = 250 * time.Millisecond
	closeTimeout = 5 * time.Second
)

// A Book keeps the sessions of one gateway. Writes go to a local journal, so
// they never wait for the store. It is safe for concurrent use.
type Book struct {
	store     Store
	blobs     blob.Store
	log       *slog.Logger
	journal   Journal
	reserve   *reserve
	feeder    *feeder
	pager     pager
	key       cipher.AEAD // seals requests
	digestKey []byte
	// identity is the store's, which one that was emptied gets back.
	identity string

	stop    context.CancelFunc
	workers sync.WaitGroup
	close   func() error

	flushing sync.Locker // keeps changes in order on their way to the journal

	mu           sync.Mutex
	pending      []entry // kept here until they are written
	pendingBytes int
}

// OpenBook opens the journal and the spare file of a data folder, and brings the
// store up to them. From then on the book owns the store, and closes it.
func OpenBook(ctx context.Context, dir string, store Store, blobs blob.Store, log *slog.Logger) (*Book, error) {
	folder, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	return OpenBookIn(ctx, folder, store, blobs, log)
}

// OpenBookIn is OpenBook for a folder that is open, and which it closes even if it fails.
func OpenBookIn(ctx context.Context, folder Folder, store Store, blobs blob.Store, log *slog.Logger) (*Book, error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	identity, err := store.Identity(ctx, strings.ToLower(rand.Text()))
	if err != nil {
		return nil, errors.Join(err, folder.close())
	}
	key, digestKey, err := deriveKeys(folder.Secret)
	if err != nil {
		return nil, errors.Join(err, folder.close())
	}
	r := newReserve(folder.Spare, folder.State)
	b := &Book{store: store, blobs: blobs, log: log, journal: folder.Journal, flushing: folder.Writing, reserve: r, key: key, digestKey: digestKey, identity: identity}
	b.pager.known = map[string]pagedLists{}
	if err := b.eachEntry(func(e entry) { r.note(&e) }); err != nil {
		return nil, errors.Join(err, folder.close())
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	b.feeder, b.stop = newFeeder(b), stop
	b.close = sync.OnceValue(b.shutDown)
	b.workers.Go(func() { b.feeder.run(background) })
	b.workers.Go(func() { b.feeder.collectInBackground(background) })
	b.workers.Go(func() { b.syncOften(background) })
	if err := b.WaitStored(ctx); err != nil {
		stop()
		b.workers.Wait()
		return nil, errors.Join(fmt.Errorf("replay the journal: %w", err), folder.close())
	}
	return b, nil
}

// Append takes a change, which the caller must not touch again. It never blocks.
func (b *Book) Append(c Change) { b.append(entry{Change: c}) }

func (b *Book) append(e entry) {
	e.Requests = b.sealAll(e.Record.ID, e.Requests)
	size := e.size()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending, b.pendingBytes = append(b.pending, e), b.pendingBytes+size
}

func (b *Book) waiting() ([]entry, int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.pending, b.pendingBytes
}

// Flush writes all that was appended, so that it outlives the process. After a
// failure to write, the changes wait for the next Flush.
func (b *Book) Flush() error {
	if entries, _ := b.waiting(); len(entries) == 0 {
		return nil
	}
	b.flushing.Lock()
	defer b.flushing.Unlock()
	entries, size := b.waiting()
	err := b.write(entries)
	if err == nil || errors.Is(err, errDropped) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.pending, b.pendingBytes = append([]entry(nil), b.pending[len(entries):]...), b.pendingBytes-size
	}
	return err
}

var errDropped = errors.New("does not encode, and is dropped")

// write expects the flushing lock.
func (b *Book) write(entries []entry) error {
	payloads, sound := make([][]byte, 0, len(entries)), make([]*entry, 0, len(entries))
	var dropped error
	lists := map[string]pagedLists{}
	for _, e := range entries {
		e = b.pager.shorten(e, lists)
		payload, err := encodeEntry(e)
		if err != nil { // keeping it would hold up every session
			dropped = fmt.Errorf("a change of session %q %w: %w", e.Record.ID, errDropped, err)
			lists[e.Record.ID] = pagedLists{}
			b.log.Error("a change is lost", "error", dropped)
			continue
		}
		payloads, sound = append(payloads, payload), append(sound, &e)
	}
	if len(payloads) > 0 {
		end, err := b.journal.Write(payloads)
		if err != nil {
			return nameDisk(fmt.Errorf("write the journal: %w", err))
		}
		b.pager.remember(lists)
		b.reserve.note(sound...) // first, so that no trim overtakes it
		b.feeder.announce(end)
	}
	return dropped
}

// Sync is Flush, and makes the changes outlive a power cut too.
func (b *Book) Sync() error { return nameDisk(errors.Join(b.Flush(), b.journal.Sync())) }

func (b *Book) syncOften(ctx context.Context) {
	failing := false
	for wait.Sleep(ctx, syncInterval) {
		err := b.Sync()
		if err != nil && !failing {
			b.log.Error("the journal cannot be written; changes wait in memory", "error", err)
		}
		failing = err != nil
	}
}

// WaitRoom blocks while too much waits in memory, as it does on a full disk.
func (b *Book) WaitRoom(ctx context.Context) error {
	for {
		if _, size := b.waiting(); size <= roomBytes {
			return nil
		}
		if err := b.Flush(); err != nil && !wait.Sleep(ctx, retryDelay) {
			return errors.Join(ctx.Err(), err)
		}
	}
}

// WaitStored waits until the store has all that was appended, and has not gone back.
// While the store or the journal fails, it soon returns ErrUnavailable.
func (b *Book) WaitStored(ctx context.Context) error {
	if err := b.Flush(); err != nil {
		return unavailable(ctx, err)
	}
	for {
		before := b.feeder.seen()
		if err := b.feeder.wait(ctx); err != nil {
			return err
		}
		switch after := b.feeder.seen(); {
		case !after.rewound.Equal(before.rewound): // the refill is beyond what was waited for
			continue
		case after.mark != before.mark: // a batch has just been taken there
			return nil
		}
		if isSound, err := b.feeder.check(ctx); err != nil {
			return unavailable(ctx, err)
		} else if isSound && b.feeder.seen().rewound.Equal(before.rewound) {
			return nil
		}
	}
}

// Close writes what is left and closes the store. Changes that the store can't
// take now stay in the journal, for the next OpenBook.
func (b *Book) Close() error { return b.close() }

func (b *Book) shutDown() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := b.WaitStored(ctx); err != nil {
		b.log.Warn("the store is behind the journal until the next start", "error", err)
	}
	b.stop()
	b.workers.Wait()
	err := b.Flush()
	b.journal.Seal()
	return errors.Join(err, b.feeder.trimTo(b.feeder.position()), b.journal.Close(), b.reserve.close(), b.store.Close())
}

// unavailable explains a failure of the store, unless the caller gave up.
func unavailable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, nameDisk(err))
}

var errDiskFull = errors.New("the gateway's data disk is full")

func nameDisk(err error) error {
	if refusal.IsDiskFull(err) && !errors.Is(err, errDiskFull) {
		return fmt.Errorf("%w: %w", errDiskFull, err)
	}
	return err
}
