package userfiles

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxLinkBytes = 4096
	zipFromUnix  = 3
	zipFromMacOS = 19
)

// unpack builds the whole archive aside and only then moves it into the target,
// so a bad or cut one changes nothing.
func (w *Worker) unpack(target string) (int, error) {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return 0, err
	}
	dir := w.stageIn(target, stagePrefix)
	defer func() { _ = os.RemoveAll(dir) }()
	s, err := newStage(filepath.Join(dir, "tree"))
	if err != nil {
		return 0, err
	}
	defer closeQuietly(s.root)
	if err := w.begin(link.Entry{}); err != nil {
		return 0, err
	}
	body := bufio.NewReaderSize(link.NewBodyReader(w.In), link.ChunkBytes)
	magic, _ := body.Peek(4)
	switch {
	case len(magic) == 0:
		err = errors.New("it is empty")
	case bytes.Equal(magic, []byte("PK\x03\x04")) || bytes.Equal(magic, []byte("PK\x05\x06")):
		err = readZip(body, filepath.Join(dir, "zip"), s)
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		var plain *gzip.Reader
		if plain, err = gzip.NewReader(body); err == nil {
			err = readTar(plain, s)
		}
	default:
		err = readTar(body, s)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return 0, errDisturbed
	} else if err != nil && CauseOf(err) == "" {
		return 0, Refuse(link.CauseInvalid, "the upload is not a whole tar, tar.gz or zip archive: %v", err)
	} else if err != nil {
		return 0, err
	}
	return s.count, s.moveInto(target)
}

func readTar(body io.Reader, s *stage) error {
	for archive := tar.NewReader(body); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, body) // checksums and the body's true end
			return err
		} else if err != nil {
			return err
		}
		m := member{name: header.Name, mode: fs.FileMode(header.Mode).Perm(), modified: header.ModTime, content: archive}
		switch header.Typeflag {
		case tar.TypeReg, tar.TypeGNUSparse:
		case tar.TypeDir:
			m.mode |= fs.ModeDir
		case tar.TypeSymlink:
			m.mode, m.target = m.mode|fs.ModeSymlink, header.Linkname
		case tar.TypeLink:
			m.target = header.Linkname
		default:
			continue
		}
		if err := s.add(m); err != nil {
			return err
		}
	}
}

// readZip keeps the archive on disk first, because its index is at its end.
func readZip(body io.Reader, spoolPath string, s *stage) error {
	spool, err := os.Create(spoolPath)
	if err != nil {
		return err
	}
	defer closeQuietly(spool)
	size, err := copyLarge(spool, body)
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(spool, size)
	if err != nil {
		return err
	}
	for _, file := range archive.File {
		if err := readZipped(file, s); err != nil {
			return err
		}
	}
	return nil
}

func readZipped(file *zip.File, s *stage) error {
	if file.Flags&1 != 0 {
		return Refuse(link.CauseInvalid, "the archive's entry %.200q is encrypted", file.Name)
	}
	m := member{name: file.Name, mode: file.Mode(), modified: file.Modified}
	// A backslash is part of a name only where the archive has Unix modes.
	if system := file.CreatorVersion >> 8; (system != zipFromUnix && system != zipFromMacOS) || m.mode.Perm() == 0 {
		m.name, m.mode = strings.ReplaceAll(m.name, `\`, "/"), m.mode.Type()|0o644
		if strings.HasSuffix(m.name, "/") || m.mode.IsDir() {
			m.mode = fs.ModeDir | 0o755
		}
	}
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer closeQuietly(content)
	switch m.content = content; typeOf(m.mode) {
	case link.TypeOther:
		return nil
	case link.TypeSymlink:
		target, err := io.ReadAll(io.LimitReader(content, maxLinkBytes))
		if err != nil {
			return err
		}
		m.target = string(target)
	}
	return s.add(m)
}
