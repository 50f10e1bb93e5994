package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const (
	scratchName      = ".scratch"
	manifestName     = "manifest"
	nextManifestName = "manifest.next"
	attachmentName   = "attachment"
	plainName        = "plain"
	packedName       = "packed"

	pageSize = 4096
	// segmentSize is the unit of checksums, compression and parallel work.
	segmentSize = 1 << 20
	maxWorkers  = 4
)

var (
	validID    = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}$`)
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	buffers    = sync.Pool{New: func() any { return new([segmentSize]byte) }}
)

func checkID(id string) error {
	if !validID.MatchString(id) {
		return fmt.Errorf("%q is not 1 to 200 ASCII letters, digits, '_', '.' and '-', with no '.' or '-' first", id)
	}
	return nil
}

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func segmentCount(size int64) int { return int((size + segmentSize - 1) / segmentSize) }

// eachSegment calls do, in parallel, for every segment of a file of this size,
// with a buffer as long as the segment.
func eachSegment(ctx context.Context, size int64, do func(i int, buffer []byte) error) error {
	count := segmentCount(size)
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(count, maxWorkers, runtime.GOMAXPROCS(0)) {
		group.Go(func() error {
			buffer := buffers.Get().(*[segmentSize]byte)
			defer buffers.Put(buffer)
			for ctx.Err() == nil {
				i := next.Add(1) - 1
				if i >= int64(count) {
					return nil
				}
				if err := do(int(i), buffer[:min(segmentSize, size-i*segmentSize)]); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.dir, filepath.Join(parts...))
}

// scratchPath is a fresh name on the store's disk that the next Open removes.
func (s *Store) scratchPath() string { return s.path(scratchName, rand.Text()) }

func (s *Store) discard(path string) {
	if err := os.RemoveAll(path); err != nil {
		s.options.Log.Warn("cannot remove unused snapshot files", "error", err)
	}
}

// discardLaterLocked keeps the freeing of a large file off the caller's path.
func (s *Store) discardLaterLocked(path string) {
	if s.ctx.Err() == nil {
		s.running.Go(func() { s.discard(path) })
	}
}

func createFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

func writeDurably(path string, data []byte) error {
	f, err := createFile(path)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

// closeRead closes a file that was only read, or is nil.
func closeRead(f *os.File) { _ = f.Close() }

// treeSize adds up the files that it can see under dir.
func treeSize(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			if info, err := d.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
