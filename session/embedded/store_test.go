package embedded

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cellblock/cellblock/session"
)

func openWith(t *testing.T, path string, bucket, key, value []byte) *Store {
	store, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	if err := store.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(bucket).Put(key, value) }); err != nil {
		t.Fatal(err)
	}
	return store
}

func TestOpenRefusals(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	store := openWith(t, path, metaBucket, []byte("version"), []byte("2"))
	for _, want := range []string{"another gateway", `version "2"`} {
		_, err := Open(path)
		if err = errors.Join(err, store.Close()); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want an error with %q", err, want)
		}
	}
}

func TestOnlyOldTombstonesGo(t *testing.T) {
	longAgo := uint64(time.Now().Add(-session.TombstoneLife - time.Hour).Unix())
	store := openWith(t, filepath.Join(t.TempDir(), "store.db"), deletedBucket, textKey("old"), numbered(longAgo, nil))
	_, first := store.Apply(t.Context(), session.Batch{To: 1, Updates: []session.Update{{ID: "new", Delete: true}}})
	receipt, second := store.Apply(t.Context(), session.Batch{From: 1, To: 2, Updates: []session.Update{{ID: "old"}, {ID: "new"}}})
	if err := errors.Join(first, second); err != nil || strings.Join(receipt.Refused, " ") != "new" {
		t.Fatalf("refused %q, with the error %v", receipt.Refused, err)
	}
}
