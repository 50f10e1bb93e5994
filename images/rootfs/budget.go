package rootfs

import (
	"fmt"

	"github.com/cellblock/cellblock/internal/policy"
)

// entryBytes is about what an entry takes in memory, beside its name.
const entryBytes = 256

// A Budget bounds the disk and the memory of some trees together. It is not safe for concurrent use.
type Budget struct {
	bytes, maxBytes   int64
	memory, maxMemory int64
}

// NewBudget allows so many bytes of files, and about two million entries. Zero gives wider bounds, which
// only stop what has run away.
func NewBudget(maxBytes int64) *Budget {
	if maxBytes == 0 {
		return &Budget{maxBytes: 64 << 30, maxMemory: 2 << 30}
	}
	return &Budget{maxBytes: maxBytes, maxMemory: 512 << 20}
}

// MaxBytes is its bound on files.
func (b *Budget) MaxBytes() int64 { return b.maxBytes }

func (b *Budget) check(bytes int64) error {
	if bytes > b.maxBytes {
		return fmt.Errorf("the files are over the limit of %v", policy.Size(b.maxBytes))
	}
	return nil
}

func (b *Budget) addEntry(name, target string) error {
	if b.memory += int64(entryBytes + len(name) + len(target)); b.memory > b.maxMemory {
		return fmt.Errorf("there are too many files: the limit is about %d, and less if their names are long", b.maxMemory/entryBytes)
	}
	return nil
}
