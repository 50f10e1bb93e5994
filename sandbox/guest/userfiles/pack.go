package userfiles

import (
	"archive/tar"
	"archive/zip"
	"compress/flate"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cellblock/cellblock/sandbox/link"
)

// A packer writes one format. add returns where a file's content goes, or nil
// if the archive has that already.
type packer interface {
	add(name string, info fs.FileInfo, target string) (io.Writer, error)
	io.Closer
}

func (w *Worker) pack(root string, format link.Format) error {
	if err := w.beginFolder(root); err != nil {
		return err
	}
	return w.send(func(body io.Writer) error {
		archive := newPacker(body, format)
		if err := walk(root, func(path, name string, _ fs.DirEntry, err error) error {
			if err == nil {
				err = packOne(archive, path, name)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}); err != nil {
			return err // and no trailer, so the archive is plainly not whole
		}
		return archive.Close()
	})
}

// packOnly sends a tar in which each file has its content, even if it is a hard link.
func (w *Worker) packOnly(root string, names []link.Path) error {
	if err := w.beginFolder(root); err != nil {
		return err
	}
	return w.send(func(body io.Writer) error {
		archive := &tarPacker{archive: tar.NewWriter(body), names: map[[2]uint64]string{}}
		for _, name := range names {
			clear(archive.names)
			// After a failure in mid-file, the tar can't go on.
			if err := packFile(archive, filepath.Join(root, string(name)), string(name)); err != nil && archive.archive.Flush() != nil {
				return err
			}
		}
		return archive.Close()
	})
}

func packOne(archive packer, path, name string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	switch typeOf(info.Mode()) {
	case link.TypeDirectory:
		_, err = archive.add(name+"/", info, "")
	case link.TypeSymlink:
		var target string
		if target, err = os.Readlink(path); err == nil {
			_, err = archive.add(name, info, target)
		}
	case link.TypeFile:
		err = packFile(archive, path, name)
	}
	return err
}

func packFile(archive packer, path, name string) error {
	file, info, err := openRegular(path)
	if err != nil {
		return err
	}
	defer closeQuietly(file)
	content, err := archive.add(name, info, "")
	if err != nil || content == nil {
		return err
	}
	return copyExactly(content, file, info.Size())
}

func newPacker(body io.Writer, format link.Format) packer {
	if format == link.Zip {
		archive := zip.NewWriter(body)
		compressor, _ := flate.NewWriter(nil, flate.BestSpeed) // the level is valid
		archive.RegisterCompressor(zip.Deflate, func(to io.Writer) (io.WriteCloser, error) {
			compressor.Reset(to)
			return compressor, nil
		})
		return zipPacker{archive}
	}
	p := &tarPacker{names: map[[2]uint64]string{}}
	if format == link.TarGz {
		p.compressor, _ = gzip.NewWriterLevel(body, gzip.BestSpeed)
		body = p.compressor
	}
	p.archive = tar.NewWriter(body)
	return p
}

type tarPacker struct {
	archive    *tar.Writer
	compressor *gzip.Writer
	names      map[[2]uint64]string // of files with hard links, by device and inode
}

func (p *tarPacker) add(name string, info fs.FileInfo, target string) (io.Writer, error) {
	header := &tar.Header{Name: name, Linkname: target, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch typeOf(info.Mode()) {
	case link.TypeDirectory:
		header.Typeflag = tar.TypeDir
	case link.TypeSymlink:
		header.Typeflag = tar.TypeSymlink
	default:
		if raw, ok := info.Sys().(*syscall.Stat_t); ok && raw.Nlink > 1 {
			inode := [2]uint64{raw.Dev, raw.Ino}
			if first, seen := p.names[inode]; seen {
				header.Typeflag, header.Linkname = tar.TypeLink, first
				return nil, p.archive.WriteHeader(header)
			}
			p.names[inode] = name
		}
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	}
	return p.archive, p.archive.WriteHeader(header)
}

func (p *tarPacker) Close() error {
	if err := p.archive.Close(); err != nil || p.compressor == nil {
		return err
	}
	return p.compressor.Close()
}

type zipPacker struct{ *zip.Writer }

func (p zipPacker) add(name string, info fs.FileInfo, target string) (io.Writer, error) {
	header := &zip.FileHeader{Name: name, Modified: info.ModTime().UTC()}
	if header.SetMode(info.Mode()); info.Mode().IsRegular() {
		header.Method = zip.Deflate
	}
	content, err := p.CreateHeader(header)
	if err == nil && target != "" {
		_, err = io.WriteString(content, target)
	}
	return content, err
}
