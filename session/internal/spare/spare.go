// Package spare is the file in which a gateway keeps its own copy of its sessions'
// records and variables, as JSON that it never parses. It is the server's own
// package, with no promise of stability.
package spare

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
)

const version = "1"

// The buckets. Variables holds one more for each session.
var (
	metaBucket      = []byte("meta")
	recordsBucket   = []byte("records")
	variablesBucket = []byte("variables")
	deletedBucket   = []byte("deleted")

	versionKey = []byte("version")
	stateKey   = []byte("state")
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

	ResetVariables bool
	// Variables maps names to JSON. An empty value removes the name.
	Variables map[string][]byte
}

// A File is safe for concurrent use.
type File struct {
	db *bolt.DB
	// Deletions are kept for life. Write transactions guard pruned.
	life   time.Duration
	pruned time.Time
}

// Open opens the file, or makes it. One that exists opens on a full disk too.
func Open(path string, deletionsLife time.Duration) (*File, State, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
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
		if found := meta.Get(versionKey); string(found) != version {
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
	return &File{db: db, life: deletionsLife}, state, nil
}

func prepare(tx *bolt.Tx) error {
	for _, name := range [][]byte{metaBucket, recordsBucket, variablesBucket, deletedBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return errors.Join(tx.Bucket(metaBucket).Put(versionKey, []byte(version)), put(tx.Bucket(metaBucket), stateKey, State{}))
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
	id, records, tables, deleted := keyOf(e.ID), tx.Bucket(recordsBucket), tx.Bucket(variablesBucket), tx.Bucket(deletedBucket)
	if deleted.Get(id) != nil {
		return nil
	}
	if (e.Record == nil || e.ResetVariables) && tables.Bucket(id) != nil {
		if err := tables.DeleteBucket(id); err != nil {
			return err
		}
	}
	switch {
	case e.Deletion != nil:
		return errors.Join(records.Delete(id), put(deleted, id, e.Deletion))
	case e.Record == nil:
		return records.Delete(id)
	}
	table, err := tables.CreateBucketIfNotExists(id)
	if err != nil {
		return err
	}
	// In the order of their keys, since bbolt splits no page before the commit.
	byKey := make(map[string][]byte, len(e.Variables))
	for name, value := range e.Variables {
		byKey[string(keyOf(name))] = value
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if value := byKey[key]; len(value) == 0 {
			err = errors.Join(err, table.Delete([]byte(key)))
		} else {
			err = errors.Join(err, table.Put([]byte(key), value))
		}
	}
	return errors.Join(err, records.Put(id, e.Record))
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

// Session returns a record, or nil, and its variables.
func (f *File) Session(id string) (record []byte, variables [][]byte, err error) {
	err = f.db.View(func(tx *bolt.Tx) error {
		record = bytes.Clone(tx.Bucket(recordsBucket).Get(keyOf(id)))
		if table := tx.Bucket(variablesBucket).Bucket(keyOf(id)); table != nil {
			variables = valuesOf(table)
		}
		return nil
	})
	return record, variables, err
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
