package embedded

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cellblock/cellblock/session"
)

// Apply implements session.Store.
func (s *Store) Apply(_ context.Context, batch session.Batch) (receipt session.Receipt, err error) {
	err = s.db.Update(func(tx *bolt.Tx) error {
		feeds, w := tx.Bucket(feedsBucket), &writer{tx: tx}
		switch number(feeds.Get(textKey(batch.Feed))) {
		case batch.To:
		case batch.From:
			for _, update := range batch.Updates {
				if !w.update(update) {
					receipt.Refused = append(receipt.Refused, update.ID)
				}
			}
			w.check(feeds.Put(textKey(batch.Feed), numbered(batch.To, nil)))
		default:
			return session.ErrPosition
		}
		if time.Since(s.pruned) > 24*time.Hour {
			w.pruneTombstones()
			s.pruned = time.Now()
		}
		first, _ := tx.Bucket(garbageBucket).Cursor().First()
		receipt.Garbage = first != nil
		return w.err
	})
	return receipt, err
}

// A writer is a transaction, which its first error rolls back.
type writer struct {
	tx  *bolt.Tx
	err error
}

func (w *writer) check(err error) bool {
	if w.err == nil {
		w.err = err
	}
	return err == nil
}

func (w *writer) discard(blobKey string) {
	if blobKey != "" {
		w.check(w.tx.Bucket(garbageBucket).Put([]byte(blobKey), []byte{1}))
	}
}

func (w *writer) discardAll(e session.StoredExecution) {
	w.discard(e.Head.Blob)
	for _, slot := range e.Slots {
		w.discard(slot.Blob)
	}
}

func (w *writer) dropBucket(parent, id []byte) {
	if bucket := w.tx.Bucket(parent); bucket.Bucket(id) != nil {
		w.check(bucket.DeleteBucket(id))
	}
}

// update reports whether the update was accepted.
func (w *writer) update(u session.Update) bool {
	id, records, deleted := textKey(u.ID), w.tx.Bucket(recordsBucket), w.tx.Bucket(deletedBucket)
	stored := records.Get(id)
	if deleted.Get(id) != nil || u.Epoch < number(stored) {
		for _, execution := range u.Executions {
			w.discardAll(execution)
		}
		return false
	}
	for _, key := range u.Garbage {
		w.discard(key)
	}
	if u.Delete {
		for _, table := range session.Tables {
			w.dropBucket([]byte(table), id)
		}
		w.dropBucket(historyBucket, id)
		w.check(errors.Join(records.Delete(id), deleted.Put(id, numbered(uint64(time.Now().Unix()), nil))))
		return true
	}
	if stored == nil || !u.KeepRecord {
		w.check(records.Put(id, numbered(u.Epoch, u.Record)))
	}
	for table, update := range u.Tables {
		w.updateTable([]byte(table), id, update)
	}
	if bucket, err := w.tx.Bucket(historyBucket).CreateBucketIfNotExists(id); w.check(err) {
		bucket.FillPercent = 0.9 // it grows at its end
		for _, execution := range u.Executions {
			history{w, bucket}.write(execution)
		}
	}
	return true
}

func (w *writer) updateTable(table, id []byte, u session.TableUpdate) {
	if u.Reset {
		w.dropBucket(table, id)
	}
	bucket := w.tx.Bucket(table).Bucket(id)
	for _, name := range slices.Sorted(maps.Keys(u.Values)) {
		value := u.Values[name]
		if bucket == nil && len(value) > 0 {
			var err error
			if bucket, err = w.tx.Bucket(table).CreateBucket(id); !w.check(err) {
				return
			}
		}
		if len(value) > 0 {
			w.check(bucket.Put(textKey(name), value))
		} else if bucket != nil {
			w.check(bucket.Delete(textKey(name)))
		}
	}
}

func (w *writer) pruneTombstones() {
	deleted, oldest := w.tx.Bucket(deletedBucket), uint64(time.Now().Add(-session.TombstoneLife).Unix())
	var expired [][]byte
	w.check(deleted.ForEach(func(id, when []byte) error {
		if number(when) < oldest {
			expired = append(expired, bytes.Clone(id))
		}
		return nil
	}))
	for _, id := range expired {
		w.check(deleted.Delete(id))
	}
}
