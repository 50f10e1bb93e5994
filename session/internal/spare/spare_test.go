package spare

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
)

func TestTheVersionRisesWithTheFirstPage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "spare.db")
	for _, step := range [][2]string{{"variables", "1"}, {pagesTable, "2"}, {"variables", "2"}} {
		f, state, err := Open(path, time.Hour)
		if err != nil {
			t.Fatal(err)
		}
		edit := Edit{ID: "s", Record: []byte("{}"), Tables: map[string]TableEdit{step[0]: {Values: map[string][]byte{"a": []byte("{}")}}}}
		var found string
		err = errors.Join(f.Write(state, []Edit{edit}), f.db.View(func(tx *bolt.Tx) error {
			found = string(tx.Bucket(metaBucket).Get(versionKey))
			return nil
		}), f.Close())
		if err != nil || found != step[1] {
			t.Fatalf("after a write to %s the version is %q: %v", step[0], found, err)
		}
	}
}
