package dockerfile

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/cellblock/cellblock/internal/configfile"
)

const ignoreFile = ".dockerignore"

// ReadFile gives the text of a Dockerfile, or of an ignore file.
func ReadFile(file string) (string, error) {
	opened, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer opened.Close()
	saved, err := io.ReadAll(io.LimitReader(opened, MaxBytes+1))
	if err != nil {
		return "", err
	}
	text, err := Text(saved)
	if err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return text, nil
}

// A Context is the folder that a Dockerfile copies from, less what is ignored.
type Context struct {
	dir     string
	ignored *patternmatcher.PatternMatcher
}

// OpenContext goes by the Dockerfile's own ignore file, such as web.Dockerfile.dockerignore, or else by the folder's.
func OpenContext(dir, dockerfile string) (*Context, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the context %s is not a folder", dir)
	}
	file := dockerfile + ignoreFile
	text, err := ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		file = filepath.Join(dir, ignoreFile)
		text, err = ReadFile(file)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var patterns []string
	for i, line := range strings.Split(text, "\n") {
		// A pattern that matches nothing by a slip would let out what it was meant to hold back.
		line = strings.TrimSpace(line)
		read, err := ignorefile.ReadAll(strings.NewReader(line))
		if odd := configfile.OddCharacter(strings.Map(hidden, line)); odd != "" && len(read) > 0 {
			err = fmt.Errorf("it has %s", odd)
		}
		if err == nil {
			_, err = patternmatcher.New(read)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: line %d: %w", file, i+1, err)
		}
		patterns = append(patterns, read...)
	}
	ignored, err := patternmatcher.New(patterns)
	return &Context{dir, ignored}, err
}

// hidden keeps only the characters that can't be seen.
func hidden(r rune) rune {
	if strings.ContainsRune("\u200b\u2060\ufeff", r) {
		return r
	}
	return -1
}

// Pack writes the files as a tar archive. Links stay links, so nothing outside the folder is read.
func (c *Context) Pack(to io.Writer) error {
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive := tar.NewWriter(to)
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "." {
			return err
		}
		switch isIgnored, matchErr := c.ignored.MatchesOrParentMatches(name); {
		case matchErr != nil:
			return fmt.Errorf("%s: %w", ignoreFile, matchErr)
		case isIgnored && entry.IsDir() && !c.mayKeepBeneath(name):
			return fs.SkipDir
		case isIgnored || err != nil:
			return err
		}
		return addEntry(archive, root, name, entry)
	})
	if err != nil {
		return fmt.Errorf("read the context %s: %w", c.dir, err)
	}
	return archive.Close()
}

// mayKeepBeneath tells whether an exception could match something in an ignored folder.
func (c *Context) mayKeepBeneath(dir string) bool {
	return slices.ContainsFunc(c.ignored.Patterns(), func(p *patternmatcher.Pattern) bool {
		fixed := p.String()
		if at := strings.IndexAny(fixed, `*?[\`); at >= 0 {
			fixed = fixed[:at]
		}
		return p.Exclusion() && (strings.HasPrefix(fixed, dir+"/") || strings.HasPrefix(dir+"/", fixed))
	})
}

func addEntry(archive *tar.Writer, root *os.Root, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
	case info.Mode().IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	default:
		return nil
	}
	if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = io.CopyN(archive, file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read", name)
	}
	return err
}

// Open gives what Pack writes. Closing it ends the packing.
func (c *Context) Open() io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(c.Pack(writer)) }()
	return reader
}
