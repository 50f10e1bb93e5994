package cli

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/internal/render"
)

// An upload is the files that --with names, as the code is to see them.
type upload struct {
	// base is the local folder that the code's relative paths start from, and root the
	// one that becomes /workspace. That is further up if the code is to find ../data.
	base, root string
	paths      []string // absolute, and sorted
	// isFlat puts what is outside base under its own name alone, for a session's folder can't move.
	isFlat bool
}

func planUpload(base string, given []string, isFlat bool) (*upload, error) {
	base, err := absolute(base)
	if err != nil {
		return nil, err
	}
	s := &upload{base: base, root: base, isFlat: isFlat}
	for _, name := range given {
		if name == "" {
			return nil, misuse("the path of --with is empty")
		}
		if name, err = absolute(settings.ExpandHome(name)); err != nil {
			return nil, err
		}
		if info, err := os.Stat(name); err != nil {
			return nil, fmt.Errorf("--with: %w", err)
		} else if !info.IsDir() && !info.Mode().IsRegular() {
			return nil, misuse("--with takes files and folders, and %s is neither", name)
		}
		s.paths = append(s.paths, name)
		for !isFlat && !isWithin(name, s.root) {
			s.root = filepath.Dir(s.root)
		}
	}
	slices.Sort(s.paths)
	s.paths = slices.Compact(s.paths)
	return s, nil
}

// absolute starts from where the current folder really is. If a link led there, that is
// what the system takes .. from, and filepath.Abs would name another file.
func absolute(name string) (string, error) {
	entered, err := os.Getwd()
	if err != nil {
		return "", err
	}
	if isWithin(name, entered) {
		name = relative(entered, name)
	} else if filepath.IsAbs(name) {
		return filepath.Clean(name), nil
	}
	real, err := filepath.EvalSymlinks(entered)
	return filepath.Join(real, name), err
}

func isWithin(name, folder string) bool {
	relative, err := filepath.Rel(folder, name)
	return err == nil && filepath.IsLocal(relative)
}

// relative takes two absolute paths, and so can't fail.
func relative(folder, name string) string {
	name, _ = filepath.Rel(folder, name)
	return name
}

// has reports whether a path is sent, by itself or in a folder.
func (s *upload) has(name string) bool {
	return slices.ContainsFunc(s.paths, func(sent string) bool { return isWithin(name, sent) })
}

// dir is the folder, beneath /workspace, that the code starts in; "" for that itself.
func (s *upload) dir() string {
	if s.base == s.root {
		return ""
	}
	return relative(s.root, s.base)
}

// open streams a tar of the files. Close it.
func (s *upload) open(note func(string, ...any)) io.ReadCloser {
	archive, packed := io.Pipe()
	go func() { packed.CloseWithError(s.pack(packed, note)) }()
	return archive
}

func (s *upload) pack(to io.Writer, note func(string, ...any)) error {
	archive, taken := tar.NewWriter(to), map[string]bool{}
	for _, name := range s.paths {
		place, isOutside := relative(s.root, name), !isWithin(name, s.base) && !isWithin(s.base, name)
		if !filepath.IsLocal(place) {
			place = filepath.Base(name)
		}
		if taken[place] {
			return misuse("two paths of --with would both be %s in the session", place)
		}
		taken[place] = true
		if err := s.packTree(archive, name, place, note); err != nil {
			return fmt.Errorf("--with %s: %w", name, err)
		}
		// Code may as well know a file from elsewhere by its bare name.
		alias := filepath.Join(s.base, filepath.Base(name))
		if _, err := os.Lstat(alias); isOutside && !s.isFlat && err != nil && !taken[relative(s.root, alias)] {
			link := &tar.Header{Typeflag: tar.TypeSymlink, Name: relative(s.root, alias), Linkname: relative(s.base, name)}
			if taken[link.Name] = true; archive.WriteHeader(link) != nil {
				break // Close gives the error
			}
		}
	}
	return archive.Close()
}

// packTree follows top if that is a link. Links beneath it stay links, since what they
// lead to was not asked for.
func (s *upload) packTree(archive *tar.Writer, top, place string, note func(string, ...any)) error {
	real, err := filepath.EvalSymlinks(top)
	if err != nil {
		return err
	}
	return filepath.Walk(real, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		inner := relative(real, name)
		if inner != "." && slices.Contains(s.paths, filepath.Join(top, inner)) { // it has its own turn
			if info.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		header := &tar.Header{Name: filepath.Join(place, inner), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
		switch shown := filepath.Join(top, inner); info.Mode().Type() {
		case 0:
			header.Size = info.Size()
			return packFile(archive, header, name)
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			target, err := os.Readlink(name)
			if err != nil {
				return err
			}
			if !filepath.IsAbs(target) {
				target = filepath.Join(filepath.Dir(shown), target)
			}
			if !s.has(target) {
				note("Left out a link to %s. To send what it leads to, add --with %s", target, render.ShellWord(shown))
				return nil
			}
			header.Typeflag, header.Linkname = tar.TypeSymlink, relative(filepath.Dir(shown), target)
		default:
			note("Left out %s, which is a pipe, socket or device.", shown)
			return nil
		}
		return archive.WriteHeader(header)
	})
}

func packFile(archive *tar.Writer, header *tar.Header, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read", name)
	}
	return err
}
