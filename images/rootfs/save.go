package rootfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// copyBytes is how much of a base is copied between looks at the context.
const copyBytes = 128 << 20

// Save writes the tree as the EROFS file at path. A tree that still has most of its base becomes a copy of
// that, which the kernel makes and some file systems share, with the changes after it. Saving to the same
// path again writes only those.
func (t *Tree) Save(ctx context.Context, path string) (err error) {
	var baseBytes int64
	if t.base != nil {
		info, err := t.base.Stat()
		if err != nil {
			return err
		}
		baseBytes = info.Size() + padding(info.Size())
	}
	l := t.layOut(uint32(baseBytes / blockSize))
	added := l.bytes
	if l.reusedBytes < baseBytes/2 {
		l = t.layOut(0)
		// Copies of one of the base's files now take a block each.
		added, baseBytes, t.extended = max(added, l.bytes-baseBytes), 0, ""
	}
	if err := t.budget.check(added); err != nil {
		return fmt.Errorf("%w, with each file and folder in whole blocks of %d KiB", err, blockSize>>10)
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if baseBytes > 0 && t.extended != path {
		if err := t.copyBase(ctx, file); err != nil {
			return err
		}
		t.extended = path
	}
	// Whatever the umask, since a sandbox in a user namespace opens it under another id.
	if err := errors.Join(file.Chmod(0o644), file.Truncate(baseBytes)); err != nil {
		return err
	}
	if err := l.write(contextWriter{ctx, io.NewOffsetWriter(file, baseBytes)}); err != nil {
		return err
	}
	_, err = file.WriteAt(l.metadata[superBlockOffset:firstInodeOffset], superBlockOffset)
	return err
}

func (t *Tree) copyBase(ctx context.Context, to *os.File) error {
	_, err := t.base.Seek(0, io.SeekStart)
	for err = errors.Join(err, to.Truncate(0)); err == nil; {
		if _, err = io.CopyN(to, t.base, copyBytes); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = context.Cause(ctx)
		}
	}
	return err
}

func (t *Tree) offsetInBase(n *node) (offset int64, isInBase bool) {
	if n.data == nil || t.base == nil {
		return 0, false
	}
	file, offset, size := n.data.Outer()
	return offset, file == t.base && size > 0
}
