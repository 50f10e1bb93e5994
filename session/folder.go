package session

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/cellblock/cellblock/session/internal/journal"
	"github.com/cellblock/cellblock/session/internal/spare"
)

// SpareFile is where a data folder has its own copy of the records and their tables.
const SpareFile = "spare.db"

// A Folder is what a Book keeps on its own machine. Tests have one in memory.
type Folder struct {
	Journal Journal
	// Writing is held while changes go to the journal.
	Writing sync.Locker
	Spare   Spare
	// State is the one that was last written to Spare.
	State spare.State
	// Secret seals requests.
	Secret []byte
}

// A Journal is as journal.Journal describes.
type Journal interface {
	Feed() string
	Segments() []journal.Segment
	Read(s journal.Segment, from uint64, limit int) ([]journal.Entry, error)
	Write(payloads [][]byte) (uint64, error)
	Seal()
	Trim(upTo uint64) error
	Sync() error
	Close() error
}

// A Spare is as spare.File describes.
type Spare interface {
	Write(state spare.State, edits []spare.Edit) error
	Deletions(visit func(spare.Deletion)) error
	Records() ([][]byte, error)
	Session(id string) (record []byte, tables map[string][][]byte, err error)
	Scrub() error
	Close() error
}

func openFolder(dir string) (Folder, error) {
	j, err := journal.Open(filepath.Join(dir, "journal"))
	if err != nil {
		return Folder{}, fmt.Errorf("open the journal: %w", err)
	}
	secret, err := readSecret(dir)
	if err != nil {
		return Folder{}, errors.Join(fmt.Errorf("read the key for requests: %w", err), j.Close())
	}
	path := filepath.Join(dir, SpareFile)
	file, state, err := spare.Open(path, TombstoneLife)
	if err != nil {
		return Folder{}, errors.Join(fmt.Errorf("open %s: %w. If it is damaged, move it away, and it is made again from the store", path, err), j.Close())
	}
	return Folder{Journal: j, Writing: &sync.Mutex{}, Spare: file, State: state, Secret: secret}, nil
}

func (f Folder) close() error { return errors.Join(f.Spare.Close(), f.Journal.Close()) }
