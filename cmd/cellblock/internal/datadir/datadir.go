// Package datadir keeps the data folder to one gateway, one store and one bucket.
package datadir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/cellblock/cellblock/internal/textfile"
	"github.com/cellblock/cellblock/session"
)

// The kinds of store, as the data folder records them.
const (
	EmbeddedStore = "embedded"
	RedisStore    = "Redis"
	ClusterStore  = "cluster"
)

const (
	storeKindFile = "store-kind"
	storeIDFile   = "store-id"

	forgottenStays = "What it has forgotten is then out of reach, but stays on disk"
)

// Lock keeps a second gateway from taking this one's sandboxes for orphans.
func Lock(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if isLocked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("use the data folder: %w", err)
	} else if !isLocked {
		return nil, fmt.Errorf("another gateway is using %s; stop it, or give this one its own --data-dir", dir)
	}
	return lock, nil
}

// ReadOrCreate returns what a file of the data folder holds, first filling it with
// what fresh returns if it is missing.
func ReadOrCreate(dir, name string, fresh func() string) (string, error) {
	path := filepath.Join(dir, name)
	saved, err := os.ReadFile(path)
	if text := strings.TrimSpace(string(textfile.Decode(saved))); text != "" {
		return text, nil
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	text := fresh()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintln(file, text)
	return text, errors.Join(err, file.Close())
}

func NewID() string { return strings.ToLower(rand.Text()) }

// CheckStoreKind refuses to switch stores unasked, which would cost the sessions their histories.
func CheckStoreKind(dir, kind string) error {
	before, err := ReadOrCreate(dir, storeKindFile, func() string {
		_ = os.Remove(filepath.Join(dir, storeIDFile)) // if there was a store, it has been given up
		return kind
	})
	switch {
	case err != nil || before == kind:
		return err
	case before == ClusterStore || kind == ClusterStore:
		return fmt.Errorf("the sessions of %s are in the %s store, and can't move to the %s one: start as before, or use another --data-dir", dir, before, kind)
	}
	return fmt.Errorf("the sessions of %s are in the %s store, not the %s one: start as before, or use another --data-dir. %s", dir, before, kind, adviceToGoOn(dir, storeKindFile))
}

// CheckStore also refuses another store of the same kind, as after a slip in Redis's URL.
// It reports whether the data folder has only now been tied to this one.
func CheckStore(ctx context.Context, dir, kind string, store session.Store) (isNew bool, err error) {
	if err := CheckStoreKind(dir, kind); err != nil {
		return false, err
	}
	id, err := store.Identity(ctx, NewID())
	if err != nil {
		return false, err
	}
	before, err := ReadOrCreate(dir, storeIDFile, func() string { isNew = true; return id })
	if err != nil || before == id {
		return isNew, err
	}
	return false, fmt.Errorf("the sessions of %s are in another %s store, or this one has been emptied: start with their store, or restore it from a backup. %s",
		dir, kind, adviceToGoOn(dir, storeIDFile))
}

// adviceToGoOn tells the operator how to go on with a store that lacks the data folder's sessions.
func adviceToGoOn(dir, file string) string {
	outcome := "The sessions then go on with their variables and files, but without their earlier history"
	if _, err := os.Stat(filepath.Join(dir, session.SpareFile)); err != nil {
		outcome = forgottenStays
	}
	return fmt.Sprintf("To go on with this store, remove %s. %s", filepath.Join(dir, file), outcome)
}

// AdviseOnOldStore adds the operator's choices to the error of a store that is older than the data folder.
func AdviseOnOldStore(dir string, err error) error {
	return fmt.Errorf("%w. Restore a newer copy of the store. To go on with this one, remove %s. %s", err, filepath.Join(dir, storeIDFile), forgottenStays)
}
