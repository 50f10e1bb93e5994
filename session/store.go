package session

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrUnavailable means that the store cannot be used just now.
	ErrUnavailable = errors.New("the session store is unavailable")
	// ErrNotFound means that there is no such execution or blob.
	ErrNotFound = errors.New("not found")
	// ErrRunning means that the execution has not ended yet.
	ErrRunning = errors.New("the execution is still running")
	// ErrStale means that the store refused a write.
	ErrStale = errors.New("the session is deleted, or has a newer epoch")
	// ErrPosition means that a batch doesn't follow the last one of its feed.
	ErrPosition = errors.New("the store is at another journal position")
)

// TombstoneLife is how long a store refuses writes to a deleted session.
const TombstoneLife = 30 * 24 * time.Hour

// A Store holds sessions for a Book, as JSON that it never parses. Every method
// is atomic, unless it says otherwise, and safe for concurrent use.
type Store interface {
	// Identity tells this store from any other. One that has none yet takes fresh.
	Identity(ctx context.Context, fresh string) (string, error)
	// Position is the To of the feed's last batch, or 0.
	Position(ctx context.Context, feed string) (uint64, error)
	// Apply makes a batch's updates in order if the feed is at From. It does
	// nothing if the feed is at To, and otherwise returns ErrPosition.
	Apply(ctx context.Context, batch Batch) (Receipt, error)

	// Records returns every session's record once. Only each record is atomic.
	Records(ctx context.Context) ([][]byte, error)
	// Table returns the values in a table of a session, in any order.
	Table(ctx context.Context, id string, table Table) ([][]byte, error)
	// Executions returns those in the window that exist, in its order.
	Executions(ctx context.Context, id string, w Window) ([]StoredExecution, error)

	// Garbage returns some of the blob keys and prefixes that nothing refers to.
	Garbage(ctx context.Context, limit int) ([]string, error)
	// ForgetGarbage takes deleted blobs off that list.
	ForgetGarbage(ctx context.Context, keys []string) error

	Close() error
}

// A Batch is the stretch of a journal between two positions.
type Batch struct {
	Feed     string
	From, To uint64
	Updates  []Update
}

// A Receipt says what came of a Batch.
type Receipt struct {
	// Refused has the session id of each update that was skipped, because the
	// session is deleted or has a higher epoch.
	Refused []string
	// Garbage says that there may be blobs to delete.
	Garbage bool
}

// An Update is one or more changes of a session in one epoch. The blobs of
// values that it replaces or drops become garbage; so do its own, if refused.
type Update struct {
	ID     string
	Epoch  uint64
	Record []byte
	// Group is the one that a Directory lists the record in, if any.
	Group string
	// KeepRecord leaves the record and epoch alone if the session has them.
	KeepRecord bool
	Delete     bool
	// Garbage is added to the store's list, unless the update is refused.
	Garbage []string

	Tables     map[Table]TableUpdate
	Executions []StoredExecution
}

// A StoredExecution is an execution, or in an Update the changed parts of one.
type StoredExecution struct {
	Number uint64
	// Head has no JSON if it is unchanged.
	Head  Value
	State []byte
	// Length is the number of slots. Slots holds some of them, in order.
	Length int
	Slots  []StoredSlot
	// Final, in an Update, makes the store refuse later writes to the execution.
	Final bool
}

// A StoredSlot is one output at its place.
type StoredSlot struct {
	Index int
	Value
}

// A Value is JSON, and in an Update the key of the blob it refers to, if any.
type Value struct {
	JSON []byte
	Blob string
}

// A Window selects Count execution numbers, from First up or down.
type Window struct {
	First      uint64
	Count      int
	Descending bool
	// FirstSlot is where the slots of execution First start.
	FirstSlot int
	// Bytes ends the reading once that much JSON has been gathered, which can be
	// in the middle of the last execution's slots.
	Bytes int
}

// Number is the i-th execution number of the window.
func (w Window) Number(i int) uint64 {
	if w.Descending {
		return w.First - uint64(i)
	}
	return w.First + uint64(i)
}
