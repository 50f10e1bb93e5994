package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cellblock/cellblock/session"
)

const (
	storeKindFile = "store-kind"
	storeIDFile   = "store-id"
)

// lockDataDir keeps a second gateway from taking this one's sandboxes for orphans.
func lockDataDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("use the data folder: %w", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("another gateway is using %s; stop it, or give this one its own --data-dir", dir)
	}
	return lock, nil
}

// remembered returns what a file of the data folder holds, first filling it with
// what fresh returns if it is missing.
func remembered(dir, name string, fresh func() string) (string, error) {
	path := filepath.Join(dir, name)
	saved, err := os.ReadFile(path)
	if text := strings.TrimSpace(strings.TrimPrefix(string(saved), "\uFEFF")); text != "" {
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

func randomText() string { return strings.ToLower(rand.Text()) }

// checkStoreKind refuses to switch stores under sessions: the new store would
// know none of them, so their sandboxes and snapshots would be swept as orphans.
func checkStoreKind(dir, kind string) error {
	before, err := remembered(dir, storeKindFile, func() string {
		_ = os.Remove(filepath.Join(dir, storeIDFile)) // if there was a store, it has been given up
		return kind
	})
	if err != nil || before == kind {
		return err
	}
	return fmt.Errorf("the sessions of %s are in the %s store, and would be lost with the %s one: start as before, use another --data-dir, or remove %s to give them up",
		dir, before, kind, filepath.Join(dir, storeKindFile))
}

// checkStore also refuses another store of the same kind, as after a slip in Redis's URL.
func checkStore(ctx context.Context, dir, kind string, store session.Store) error {
	if err := checkStoreKind(dir, kind); err != nil {
		return err
	}
	id, err := store.Identity(ctx, randomText())
	if err != nil {
		return err
	}
	before, err := remembered(dir, storeIDFile, func() string { return id })
	if err != nil || before == id {
		return err
	}
	return fmt.Errorf("the sessions of %s are in another %s store, or this one has been emptied, and they would be lost: start with their store, restore it from a backup, or remove %s to give them up",
		dir, kind, filepath.Join(dir, storeIDFile))
}
