package userfiles

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

// Files such as those in /proc claim to be empty. These bound reading one.
const (
	maxUnsizedBytes = 4 << 20
	unsizedWait     = 2 * time.Second
)

func requireRegular(info fs.FileInfo) error {
	switch typeOf(info.Mode()) {
	case link.TypeFile:
		return nil
	case link.TypeDirectory:
		return Refuse(link.CauseConflict, "it is a folder, not a file")
	}
	return Refuse(link.CauseConflict, "it is a device, pipe or socket, not a regular file")
}

// openRegular looks before it opens, since opening a pipe or a device has
// effects, and again after, since the path may have changed.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil {
		err = requireRegular(info)
	}
	if err != nil {
		return nil, nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	if info, err = file.Stat(); err == nil {
		err = requireRegular(info)
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func readUnsized(file *os.File) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(file, maxUnsizedBytes))
		done <- err
	}()
	select {
	case err := <-done:
		if len(data) < maxUnsizedBytes {
			return data, err
		}
	case <-time.After(unsizedWait):
	}
	return nil, Refuse(link.CauseConflict, "it has no size and does not end")
}

// read sends no more than the file held when it was opened.
func (w *Worker) read(path string) error {
	file, info, err := openRegular(path)
	if err != nil {
		return err
	}
	defer func() { go closeQuietly(file) }() // Close waits for a read that may never end
	entry, content := describe(path, info), io.ReaderAt(file)
	if entry.Size == 0 {
		data, err := readUnsized(file)
		if err != nil {
			return err
		}
		entry.Size, content = int64(len(data)), bytes.NewReader(data)
	}
	var from link.FileRequest
	if err := errors.Join(w.begin(entry), link.ReadJSON(w.In, &from)); err != nil {
		return err
	}
	return w.send(func(body io.Writer) error {
		size := entry.Size - from.Offset
		return copyExactly(body, io.NewSectionReader(content, from.Offset, size), size)
	})
}

func closeQuietly(c io.Closer) { _ = c.Close() }

var errShrank = Refuse(link.CauseConflict, "a file shrank while it was read")

func copyExactly(to io.Writer, from io.Reader, size int64) error {
	n, err := copyLarge(to, io.LimitReader(from, size))
	if err == nil && n < size {
		return errShrank
	}
	return err
}

var copyBuffer []byte // a worker copies one thing at a time

// copyLarge copies in large steps, as each system call is dear in a sandbox.
func copyLarge(to io.Writer, from io.Reader) (int64, error) {
	if copyBuffer == nil {
		copyBuffer = make([]byte, link.ChunkBytes)
	}
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, copyBuffer)
}

// write replaces a file in one step, once all of the new one has come.
func (w *Worker) write(path string, wanted *uint32, metadata map[string]string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode, prefix := fs.FileMode(0o644), stagePrefix
	if old, err := os.Stat(path); err == nil {
		if err := requireRegular(old); err != nil {
			return err
		}
		mode, prefix = old.Mode().Perm(), replacingPrefix
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if wanted != nil {
		mode = fs.FileMode(*wanted).Perm()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	staged := w.stageIn(filepath.Dir(path), prefix)
	file, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = setMetadata(file, metadata); err == nil {
		err = w.begin(link.Entry{})
	}
	if err == nil {
		_, err = copyLarge(file, link.NewBodyReader(w.In))
	}
	if err = errors.Join(err, file.Chmod(mode), file.Close()); err == nil {
		err = os.Rename(staged, path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return errDisturbed
	}
	if err != nil {
		_ = os.Remove(staged)
	}
	return err
}
