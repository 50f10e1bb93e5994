package blob

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// PutFolder stores a folder's files, less the entries named in leftOut, as one
// blob: a tar archive in zstd, whose checksum covers it all.
func PutFolder(ctx context.Context, store Store, key, dir string, leftOut ...string) error {
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		writer.CloseWithError(writeArchive(writer, os.DirFS(dir), leftOut))
	}()
	err := store.Put(ctx, key, reader)
	_ = reader.Close()
	<-written
	return err
}

func writeArchive(to io.Writer, folder fs.FS, leftOut []string) error {
	compressor, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressor)
	err = fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		switch isLeftOut := slices.Contains(leftOut, name); {
		case err != nil:
			return err
		case isLeftOut && entry.IsDir():
			return fs.SkipDir
		case isLeftOut || !entry.Type().IsRegular():
			return nil
		}
		return addFile(archive, folder, name)
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), compressor.Close())
}

func addFile(archive *tar.Writer, folder fs.FS, name string) error {
	file, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm())})
	}
	if err == nil {
		_, err = io.Copy(archive, file)
	}
	return err
}

// GetFolder unpacks what PutFolder stored into an existing folder, durably.
// After an error that folder holds a part.
func GetFolder(ctx context.Context, store Store, key, dir string) error {
	content, err := store.Open(ctx, key)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := readArchive(content, dir); err != nil {
		return fmt.Errorf("unpack %s: %w", key, err)
	}
	return nil
}

func readArchive(from io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	decompressor, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	folders := map[string]bool{".": true}
	for archive := tar.NewReader(decompressor); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		folders[path.Dir(header.Name)] = true
		if err := extract(root, header, archive); err != nil {
			return err
		}
	}
	_, err = io.Copy(io.Discard, decompressor) // up to the checksum
	for name := range folders {
		folder, openErr := root.Open(name)
		err = errors.Join(err, openErr, folder.Sync(), folder.Close())
	}
	return err
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(header.Name), 0o755); err != nil {
		return err
	}
	file, err := root.OpenFile(header.Name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(fs.FileMode(header.Mode).Perm()), file.Sync(), file.Close())
}
