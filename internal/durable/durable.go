// Package durable writes files so that a crash or a power cut leaves the old one or the
// new one. It is the server's own package, with no promise of stability.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WriteFile replaces a file in one step, with exactly this mode. It syncs the file and
// its folder, so it is not for a path that must be quick.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	folder := filepath.Dir(path)
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(folder), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = draft.Cleanup() }()
	if _, err := draft.Write(content); err != nil {
		return err
	}
	return Commit(draft, folder)
}

// Commit gives a draft its name in folder, and waits until the disk has both.
func Commit(draft *renameio.PendingFile, folder string) error {
	if err := draft.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return Sync(folder)
}

// Sync waits until the disk has a file's content, or a folder's names.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
