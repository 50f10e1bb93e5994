// Package spare is the file in which a gateway keeps its own copy of its sessions'
// records and tables, as JSON that it never parses. It is the server's own
// package, with no promise of stability.
package spare

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cellblock/cellblock/internal/durable"
)

const (
	// A file has firstVersion until it holds a page. From then on a release that would
	// take the end of a list for all of it refuses the data folder.
	firstVersion = "1"
	version      = "2"
	// scrubBytes are copied in one transaction.
	scrubBytes = 16 << 20
)

// The buckets. Any other is a table, and holds one more for each session.
var (
	metaBucket    = []byte("meta")
	recordsBucket = []byte("records")
	deletedBucket = []byte("deleted")

	versionKey = []byte("version")
	stateKey   = []byte("state")
	// remnantsKey is set while free pages may hold values of scrubbedTable.
	remnantsKey = []byte("remnants")
)

const (
	// scrubbedTable has users' code, which they can ask to have erased.
	scrubbedTable = "requests"
	pagesTable    = "pages"
)

// A Mark is a journal position that the store has been seen to have.
type Mark struct {
	Feed     string `json:"feed"`
	Position uint64 `json:"position"`
}

// State is what the file says of the store.
type State struct {
	Mark Mark `json:"mark"`
	// IsWhole says that the file has had every session of its gateway since some start.
	IsWhole bool `json:"whole"`
}

// A Deletion is what remains of a deleted session or publication.
type Deletion struct {
	ID    string    `json:"id"`
	Epoch uint64    `json:"epoch"`
	At    time.Time `json:"at"`
	// IsCommon marks a deletion in a cluster. A node that had the record before doesn't hear of it, and may put it back.
	IsCommon bool `json:"common,omitempty"`
}

// An Edit changes one session. Without a Record it removes it.
type Edit struct {
	ID       string
	Record   []byte
	Deletion *Deletion
	Tables   map[string]TableEdit
}

// A TableEdit changes one table of a session.
type TableEdit struct {
	// Reset empties the table first.
	Reset bool
	// Values maps names to JSON. An empty value removes the name.
	Values map[string][]byte
}

// A File is not safe for concurrent use.
type File struct {
	path string
	db   *bolt.DB
	// Deletions are kept for life.
	life   time.Duration
	pruned time.Time
}

// Open opens the file, or makes it. One that exists opens on a full disk too.
func Open(path string, deletionsLife time.Duration) (*File, State, error) {
	db, err := openDB(path)
	if err != nil {
		return nil, State{}, err
	}
	var state State
	var isNew bool
	err = db.View(func(tx *bolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		if isNew = meta == nil; isNew {
			return nil
		}
		if found := meta.Get(versionKey); string(found) != version && string(found) != firstVersion {
			return fmt.Errorf("it has version %.20q, and this Cellblock reads version %s: upgrade it", found, version)
		}
		return json.Unmarshal(meta.Get(stateKey), &state)
	})
	if isNew {
		err = db.Update(prepare)
	}
	if err != nil {
		return nil, state, errors.Join(err, db.Close())
	}
	return &File{path: path, db: db, life: deletionsLife}, state, nil
}

func openDB(path string) (*bolt.DB, error) {
	return bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
}

func prepare(tx *bolt.Tx) error {
	for _, name := range [][]byte{metaBucket, recordsBucket, deletedBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return errors.Join(tx.Bucket(metaBucket).Put(versionKey, []byte(firstVersion)), put(tx.Bucket(metaBucket), stateKey, State{}))
}

// keyOf makes a key of any text, though bbolt refuses empty and long ones.
func keyOf(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:20]
}

func put(bucket *bolt.Bucket, key []byte, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return bucket.Put(key, data)
}

// Write makes all of the edits durable, or none.
func (f *File) Write(state State, edits []Edit) error {
	return f.db.Update(func(tx *bolt.Tx) error {
		for _, edit := range edits {
			if err := edit.apply(tx); err != nil {
				return err
			}
		}
		return errors.Join(f.prune(tx.Bucket(deletedBucket)), put(tx.Bucket(metaBucket), stateKey, state))
	})
}

func (e Edit) apply(tx *bolt.Tx) error {
	id, records, deleted := keyOf(e.ID), tx.Bucket(recordsBucket), tx.Bucket(deletedBucket)
	if deleted.Get(id) != nil {
		return nil
	}
	if e.Record != nil {
		err := records.Put(id, e.Record)
		for table, edit := range e.Tables {
			err = errors.Join(err, edit.apply(tx, table, id))
		}
		return err
	}
	err := records.Delete(id)
	for _, table := range tablesOf(tx) {
		err = errors.Join(err, TableEdit{Reset: true}.apply(tx, table, id))
	}
	if e.Deletion != nil {
		err = errors.Join(err, put(deleted, id, e.Deletion))
	}
	return err
}

func tablesOf(tx *bolt.Tx) (tables []string) {
	cursor := tx.Cursor()
	for name, _ := cursor.First(); name != nil; name, _ = cursor.Next() {
		if !bytes.Equal(name, metaBucket) && !bytes.Equal(name, recordsBucket) && !bytes.Equal(name, deletedBucket) {
			tables = append(tables, string(name))
		}
	}
	return tables
}

func (e TableEdit) apply(tx *bolt.Tx, name string, id []byte) error {
	tables, err := tx.CreateBucketIfNotExists([]byte(name))
	if err != nil {
		return err
	}
	table, hasRemoved := tables.Bucket(id), false
	if e.Reset && table != nil {
		table, hasRemoved, err = nil, true, tables.DeleteBucket(id)
	}
	// In the order of their keys, since bbolt splits no page before the commit.
	byKey := make(map[string][]byte, len(e.Values))
	for name, value := range e.Values {
		byKey[string(keyOf(name))] = value
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		value := byKey[key]
		if table == nil && len(value) > 0 && err == nil {
			table, err = tables.CreateBucket(id)
		}
		switch {
		case err != nil:
			return err
		case len(value) > 0:
			err = table.Put([]byte(key), value)
		case table != nil && table.Get([]byte(key)) != nil:
			hasRemoved, err = true, table.Delete([]byte(key))
		}
	}
	if hasRemoved && name == scrubbedTable {
		err = errors.Join(err, tx.Bucket(metaBucket).Put(remnantsKey, []byte{1}))
	}
	if table != nil && name == pagesTable {
		err = errors.Join(err, tx.Bucket(metaBucket).Put(versionKey, []byte(version)))
	}
	return err
}

// Scrub writes the file anew if it may still hold a removed request, since bbolt
// leaves a freed page as it was.
func (f *File) Scrub() error {
	var hasRemnants bool
	if err := f.db.View(func(tx *bolt.Tx) error {
		hasRemnants = tx.Bucket(metaBucket).Get(remnantsKey) != nil
		return nil
	}); err != nil || !hasRemnants {
		return err
	}
	path := f.path + ".new"
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	fresh, err := openDB(path)
	if err != nil {
		return err
	}
	if err = bolt.Compact(fresh, f.db, scrubBytes); err == nil {
		err = fresh.Update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Delete(remnantsKey) })
	}
	if err == nil {
		err = os.Rename(path, f.path)
	}
	if err != nil {
		return errors.Join(err, fresh.Close(), os.Remove(path))
	}
	old := f.db
	f.db = fresh
	// Later writes must not be lost with the new name.
	return errors.Join(durable.Sync(filepath.Dir(f.path)), old.Close())
}

func (f *File) prune(deleted *bolt.Bucket) error {
	if time.Since(f.pruned) < 24*time.Hour {
		return nil
	}
	f.pruned = time.Now()
	var old []string
	err := eachDeletion(deleted, func(d Deletion) {
		if time.Since(d.At) > f.life {
			old = append(old, d.ID)
		}
	})
	for _, id := range old {
		err = errors.Join(err, deleted.Delete(keyOf(id)))
	}
	return err
}

func eachDeletion(deleted *bolt.Bucket, visit func(Deletion)) error {
	return deleted.ForEach(func(_, value []byte) error {
		var d Deletion
		err := json.Unmarshal(value, &d)
		visit(d)
		return err
	})
}

// Deletions visits them all, in no order.
func (f *File) Deletions(visit func(Deletion)) error {
	return f.db.View(func(tx *bolt.Tx) error { return eachDeletion(tx.Bucket(deletedBucket), visit) })
}

// Records returns every record, in no order.
func (f *File) Records() (records [][]byte, err error) {
	err = f.db.View(func(tx *bolt.Tx) error {
		records = valuesOf(tx.Bucket(recordsBucket))
		return nil
	})
	return records, err
}

// Session returns a record, or nil, and the values in each of its tables.
func (f *File) Session(id string) (record []byte, tables map[string][][]byte, err error) {
	tables = map[string][][]byte{}
	err = f.db.View(func(tx *bolt.Tx) error {
		record = bytes.Clone(tx.Bucket(recordsBucket).Get(keyOf(id)))
		for _, name := range tablesOf(tx) {
			if table := tx.Bucket([]byte(name)).Bucket(keyOf(id)); table != nil {
				tables[name] = valuesOf(table)
			}
		}
		return nil
	})
	return record, tables, err
}

func valuesOf(bucket *bolt.Bucket) (values [][]byte) {
	cursor := bucket.Cursor()
	for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
		values = append(values, bytes.Clone(value))
	}
	return values
}

// Close closes the file.
func (f *File) Close() error { return f.db.Close() }
