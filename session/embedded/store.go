// Package embedded is the session store in one local file, built on bbolt. It is
// the server's own package, with no promise of stability.
package embedded

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/cellblock/cellblock/session"
)

const version = "1"

// The buckets. History, and the one named after each table, hold one more bucket for each session.
var (
	metaBucket    = []byte("meta")
	feedsBucket   = []byte("feeds")
	recordsBucket = []byte("records")
	deletedBucket = []byte("deleted")
	garbageBucket = []byte("garbage")
	historyBucket = []byte("history")
)

// A Store implements session.Store.
type Store struct {
	db *bolt.DB
	// pruned is when old tombstones last went. Write transactions guard it.
	pruned time.Time
}

// Open opens the file, or makes it.
func Open(path string) (*Store, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("open %s: another gateway is using it", path)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if err := db.Update(prepare); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	return &Store{db: db}, nil
}

func prepare(tx *bolt.Tx) error {
	names := [][]byte{metaBucket, feedsBucket, recordsBucket, deletedBucket, garbageBucket, historyBucket}
	for _, table := range session.Tables {
		names = append(names, []byte(table))
	}
	for _, name := range names {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	meta, key := tx.Bucket(metaBucket), []byte("version")
	if found := meta.Get(key); found != nil && string(found) != version {
		return fmt.Errorf("the store has version %.20q, and this Cellblock reads version %s: upgrade it", found, version)
	}
	return meta.Put(key, []byte(version))
}

// Identity implements session.Store.
func (s *Store) Identity(_ context.Context, fresh string) (id string, err error) {
	err = s.db.Update(func(tx *bolt.Tx) error {
		meta, key := tx.Bucket(metaBucket), []byte("identity")
		id = cmp.Or(string(meta.Get(key)), fresh)
		return meta.Put(key, []byte(id))
	})
	return id, err
}

// textKey makes a key of any text, though bbolt refuses empty and long ones.
func textKey(text string) []byte {
	if len(text) > 256 {
		sum := sha256.Sum256([]byte(text))
		return append([]byte("#"), sum[:]...)
	}
	return []byte("=" + text)
}

// numbered puts a number before data; number reads it back, or gives 0 for nil.
func numbered(n uint64, data []byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, n), data...)
}

func number(value []byte) uint64 {
	if len(value) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

// Position implements session.Store.
func (s *Store) Position(_ context.Context, feed string) (position uint64, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		position = number(tx.Bucket(feedsBucket).Get(textKey(feed)))
		return nil
	})
	return position, err
}

// Records implements session.Store.
func (s *Store) Records(context.Context) (records [][]byte, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(recordsBucket).ForEach(func(_, value []byte) error {
			records = append(records, bytes.Clone(value[8:]))
			return nil
		})
	})
	return records, err
}

// Table implements session.Store.
func (s *Store) Table(_ context.Context, id string, table session.Table) (values [][]byte, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket([]byte(table)).Bucket(textKey(id))
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(_, value []byte) error {
			values = append(values, bytes.Clone(value))
			return nil
		})
	})
	return values, err
}

// Executions implements session.Store.
func (s *Store) Executions(_ context.Context, id string, w session.Window) (found []session.StoredExecution, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		if bucket := tx.Bucket(historyBucket).Bucket(textKey(id)); bucket != nil {
			found = history{bucket: bucket}.read(w)
		}
		return nil
	})
	return found, err
}

// Garbage implements session.Store.
func (s *Store) Garbage(_ context.Context, limit int) (keys []string, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(garbageBucket).Cursor()
		for key, _ := cursor.First(); key != nil && len(keys) < limit; key, _ = cursor.Next() {
			keys = append(keys, string(key))
		}
		return nil
	})
	return keys, err
}

// ForgetGarbage implements session.Store.
func (s *Store) ForgetGarbage(_ context.Context, keys []string) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		for _, key := range keys {
			if err := tx.Bucket(garbageBucket).Delete([]byte(key)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Close implements session.Store. It puts back a file that was removed while it was open.
func (s *Store) Close() (err error) {
	if _, statErr := os.Stat(s.db.Path()); errors.Is(statErr, os.ErrNotExist) {
		err = s.db.View(func(tx *bolt.Tx) error { return tx.CopyFile(s.db.Path(), 0o600) })
	}
	return errors.Join(err, s.db.Close())
}
