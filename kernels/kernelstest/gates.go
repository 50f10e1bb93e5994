package kernelstest

import (
	"context"
	"io"
	"sync"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/sessiontest"
)

// The calls that a gateway makes besides those to machines.
const (
	// Flush is a write to the journal. It can be held, and never fails.
	Flush      fake.Op = "flush"
	WriteStore fake.Op = "write store"
	ReadStore  fake.Op = "read store"
	WriteBlob  fake.Op = "write blob"
	ReadBlob   fake.Op = "read blob"
)

// A gatedLock passes the gate first, since a bubble can't tell that a goroutine waits for a mutex.
type gatedLock struct {
	sync.Locker
	process *fake.Process
}

func (l *gatedLock) Lock() {
	_ = l.process.Do(context.Background(), Flush, "", func() error { return nil }) // a killed gateway has a disk of its own
	l.Locker.Lock()
}

func gated[T any](ctx context.Context, p *fake.Process, op fake.Op, effect func() (T, error)) (result T, err error) {
	if err = p.Do(ctx, op, "", func() (err error) { result, err = effect(); return err }); err != nil {
		return *new(T), err
	}
	return result, nil
}

type gatedStore struct {
	store   *sessiontest.Store
	process *fake.Process
}

func (s gatedStore) Close() error { return nil }

func (s gatedStore) Identity(ctx context.Context, fresh string) (string, error) {
	return gated(ctx, s.process, WriteStore, func() (string, error) { return s.store.Identity(ctx, fresh) })
}

func (s gatedStore) Apply(ctx context.Context, batch session.Batch) (session.Receipt, error) {
	return gated(ctx, s.process, WriteStore, func() (session.Receipt, error) { return s.store.Apply(ctx, batch) })
}

func (s gatedStore) ForgetGarbage(ctx context.Context, keys []string) error {
	return s.process.Do(ctx, WriteStore, "", func() error { return s.store.ForgetGarbage(ctx, keys) })
}

func (s gatedStore) Position(ctx context.Context, feed string) (uint64, error) {
	return gated(ctx, s.process, ReadStore, func() (uint64, error) { return s.store.Position(ctx, feed) })
}

func (s gatedStore) Records(ctx context.Context) ([][]byte, error) {
	return gated(ctx, s.process, ReadStore, func() ([][]byte, error) { return s.store.Records(ctx) })
}

func (s gatedStore) Record(ctx context.Context, id string) ([][]byte, error) {
	return gated(ctx, s.process, ReadStore, func() ([][]byte, error) { return s.store.Record(ctx, id) })
}

func (s gatedStore) Group(ctx context.Context, group string) ([][]byte, error) {
	return gated(ctx, s.process, ReadStore, func() ([][]byte, error) { return s.store.Group(ctx, group) })
}

func (s gatedStore) Table(ctx context.Context, id string, table session.Table) ([][]byte, error) {
	return gated(ctx, s.process, ReadStore, func() ([][]byte, error) { return s.store.Table(ctx, id, table) })
}

func (s gatedStore) Executions(ctx context.Context, id string, w session.Window) ([]session.StoredExecution, error) {
	return gated(ctx, s.process, ReadStore, func() ([]session.StoredExecution, error) { return s.store.Executions(ctx, id, w) })
}

func (s gatedStore) Garbage(ctx context.Context, limit int) ([]string, error) {
	return gated(ctx, s.process, ReadStore, func() ([]string, error) { return s.store.Garbage(ctx, limit) })
}

type gatedBlobs struct {
	blobs   blob.Store
	process *fake.Process
}

func (b gatedBlobs) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	return gated(ctx, b.process, ReadBlob, func() (io.ReadCloser, error) { return b.blobs.Open(ctx, key) })
}

func (b gatedBlobs) Put(ctx context.Context, key string, content io.Reader) error {
	return b.process.Do(ctx, WriteBlob, "", func() error { return b.blobs.Put(ctx, key, content) })
}

func (b gatedBlobs) Copy(ctx context.Context, from, to string) error {
	return b.process.Do(ctx, WriteBlob, "", func() error { return b.blobs.Copy(ctx, from, to) })
}

func (b gatedBlobs) Delete(ctx context.Context, key string) error {
	return b.process.Do(ctx, WriteBlob, "", func() error { return b.blobs.Delete(ctx, key) })
}

func (b gatedBlobs) DeletePrefix(ctx context.Context, prefix string) error {
	return b.process.Do(ctx, WriteBlob, "", func() error { return b.blobs.DeletePrefix(ctx, prefix) })
}
