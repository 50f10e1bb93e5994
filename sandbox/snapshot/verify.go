package snapshot

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// timestampGrain covers the coarsest file timestamps. A file changed more recently
// could change again and keep its stamp.
const timestampGrain = time.Second + 50*time.Millisecond

// stamp differs once a file has been written to or replaced.
type stamp struct {
	inode             uint64
	modified, changed int64
}

func stampOf(info os.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{inode: stat.Ino, modified: stat.Mtim.Nano(), changed: stat.Ctim.Nano()}
}

// verify checks that dir holds these files and no others. It reads them unless
// their stamps equal known, and returns the stamps to pass next time.
func verify(ctx context.Context, dir string, files []file, known []stamp) ([]stamp, error) {
	items, err := os.ReadDir(dir)
	if err != nil {
		return nil, readError("its folder", err)
	}
	oldEnough, trusted := time.Now().Add(-timestampGrain).UnixNano(), true
	stamps := make([]stamp, len(files))
	for i, f := range files {
		info, err := statFile(dir, f.Name, f.Size)
		if err != nil {
			return nil, err
		}
		stamps[i] = stampOf(info)
		trusted = trusted && stamps[i].modified < oldEnough
	}
	if len(items) != len(files) {
		return nil, damaged("there are %d files where %d were saved", len(items), len(files))
	}
	if slices.Equal(stamps, known) {
		return known, nil
	}
	for _, f := range files {
		sums, err := sumFile(ctx, dir, f)
		if err != nil {
			return nil, err
		}
		for i, sum := range sums {
			if sum != f.Sums[i] {
				return nil, badSegment(f.Name, i)
			}
		}
	}
	if !trusted {
		return nil, nil
	}
	return stamps, nil
}

func badSegment(name string, i int) error {
	return damaged("%s fails its checksum in the segment from byte %d", name, int64(i)*segmentSize)
}

// statFile insists on a regular file of this size.
func statFile(dir, name string, size int64) (os.FileInfo, error) {
	info, err := os.Lstat(filepath.Join(dir, name))
	switch {
	case err != nil:
		return nil, readError(name, err)
	case !info.Mode().IsRegular():
		return nil, damaged("%s is not a regular file", name)
	case info.Size() != size:
		return nil, damaged("%s has %d bytes where %d were saved", name, info.Size(), size)
	}
	return info, nil
}

func openFile(dir, name string, size int64) (*os.File, error) {
	if _, err := statFile(dir, name, size); err != nil {
		return nil, err
	}
	f, err := os.Open(filepath.Join(dir, name))
	return f, readError(name, err)
}

func sumFile(ctx context.Context, dir string, f file) ([]uint32, error) {
	in, err := openFile(dir, f.Name, f.Size)
	if err != nil {
		return nil, err
	}
	defer closeRead(in)
	sums := make([]uint32, segmentCount(f.Size))
	return sums, eachSegment(ctx, f.Size, func(i int, segment []byte) error {
		_, err := in.ReadAt(segment, int64(i)*segmentSize)
		sums[i] = checksum(segment)
		return readError(f.Name, err)
	})
}
