// Package stepcache keeps what the steps of Dockerfiles made, apart for each owner. It is the server's
// own, not a public API.
package stepcache

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/durable"
)

const (
	// format is a folder of its own, so that another release's entries are never read, only trimmed.
	format = "v1"
	// MaxBytes bounds all owners together.
	MaxBytes = 20 << 30
	maxAge   = 14 * 24 * time.Hour
	// leastBytes is what an entry counts for at least, which bounds their number.
	leastBytes = 1 << 20
)

// A Cache is one owner's part of a folder, which any number of processes may share. An entry is the file
// KEY/STAMP, whose stamp differs each time that it is made.
type Cache struct {
	Dir, Owner string
	// MaxBytes bounds the owner's part.
	MaxBytes int64
}

func (c Cache) path(parts ...string) string {
	return filepath.Join(c.Dir, format, c.Owner, filepath.Join(parts...))
}

// Open gives the newest entry of a key and its stamp, or nil.
func (c Cache) Open(key string) (file *os.File, stamp string) {
	entries, _ := os.ReadDir(c.path(key)) // most keys have none
	if len(entries) == 0 {
		return nil, ""
	}
	stamp = entries[len(entries)-1].Name()
	file, err := os.Open(c.path(key, stamp))
	if err != nil {
		return nil, ""
	}
	_ = os.Chtimes(file.Name(), time.Time{}, time.Now()) // else it is only trimmed sooner
	return file, stamp
}

// Put moves a file of the same file system into the cache, and opens it.
func (c Cache) Put(key, from string) (file *os.File, stamp string, err error) {
	if err := durable.Sync(from); err != nil { // a power cut must not leave a part that passes for the whole
		return nil, "", err
	}
	if file, err = os.Open(from); err != nil {
		return nil, "", err
	}
	stamp = time.Now().UTC().Format("20060102150405.000000-") + rand.Text()[:8]
	// If this fails, as when another build trims meanwhile, the step is only run again next time.
	if errors.Join(os.RemoveAll(c.path(key)), os.MkdirAll(c.path(key), 0o700), os.Rename(from, c.path(key, stamp))) != nil {
		_ = os.Remove(from)
	}
	c.Trim()
	return file, stamp, nil
}

// Clear deletes all of the owner's entries.
func (c Cache) Clear() error { return os.RemoveAll(c.path()) }

// Trim deletes what has long been unused, and then the least recently used that is over the bounds.
func (c Cache) Trim() {
	type entry struct {
		path string
		os.FileInfo
	}
	var entries []entry
	_ = filepath.Walk(c.Dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			entries = append(entries, entry{path, info})
		}
		return nil // another build may be trimming too
	})
	slices.SortFunc(entries, func(a, b entry) int { return b.ModTime().Compare(a.ModTime()) })
	var own, all int64
	for _, e := range entries {
		size, ownSize := max(e.Size(), leastBytes), int64(0)
		if c.Owner != "" && strings.HasPrefix(e.path, c.path()+"/") {
			ownSize = size
		}
		if own+ownSize > cmp.Or(c.MaxBytes, MaxBytes) || all+size > MaxBytes || time.Since(e.ModTime()) > maxAge {
			_ = os.Remove(e.path)
			_ = os.Remove(filepath.Dir(e.path))
		} else {
			own, all = own+ownSize, all+size
		}
	}
}
