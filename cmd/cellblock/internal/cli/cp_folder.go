package cli

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

func packFolder(to io.Writer, folder string) error {
	given, err := filepath.Abs(folder)
	if err != nil {
		return err
	}
	resolved, err := filepath.EvalSymlinks(given)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(to)
	if err := archive.AddFS(portableFolder{os.DirFS(folder).(fs.ReadLinkFS), given, resolved}); err != nil {
		return fmt.Errorf("read %s: %w", folder, err)
	}
	return archive.Close()
}

// A portableFolder spells the links that stay inside it so that they work wherever it is put.
type portableFolder struct {
	fs.ReadLinkFS
	given, resolved string
}

func (f portableFolder) ReadLink(name string) (string, error) {
	target, err := f.ReadLinkFS.ReadLink(name)
	if err != nil {
		return "", err
	}
	if inside, staysInside := linkInside(f, f.resolved, name, target); staysInside {
		return inside, nil
	}
	if inside, staysInside := linkInside(f, f.given, name, target); staysInside && path.IsAbs(target) {
		return inside, nil
	}
	return target, nil
}

// linkInside reports whether a link leads to a place in its folder, whose path was source, or ""
// if that is unknown. It gives a target with ".." only at its start, and no more often than the
// link is deep. No chain of such links can leave the folder, as one with "a/.." could.
func linkInside(folder fs.FS, source, name, target string) (string, bool) {
	if source == "" {
		source = "/\x00" // which no target names
	}
	within := func(place string) (string, bool) {
		relative, err := filepath.Rel(source, place)
		return relative, err == nil && filepath.IsLocal(relative)
	}
	start := path.Join(source, path.Dir(name))
	place, isPortable, hasDescended := start, !path.IsAbs(target), false
	if !isPortable {
		place = "/"
	}
	for step := range strings.SplitSeq(target, "/") {
		if step == ".." && hasDescended { // back out of a link is somewhere else
			relative, isWithin := within(place)
			if info, err := fs.Lstat(folder, relative); !isWithin || err != nil || !info.IsDir() {
				return "", false
			}
		}
		if step == ".." && (hasDescended || place == source) {
			isPortable = false
		}
		hasDescended = hasDescended || (step != ".." && step != "." && step != "")
		place = path.Join(place, step)
	}
	if _, isWithin := within(place); !isWithin || isPortable {
		return target, isWithin
	}
	relative, err := filepath.Rel(start, place)
	return relative, err == nil
}

// unpackFolder writes nothing outside folder or through a link, whatever the archive says,
// and plants no link that a later command could follow out of it.
func unpackFolder(from io.Reader, source, folder string, leftOut func(name string)) (err error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	var links []string
	// A later entry can complete the way of a link that dangled, even in an archive that then fails.
	defer func() {
		for _, name := range links {
			if leadsOut(root, name) {
				err = errors.Join(err, root.Remove(name))
				leftOut(name)
			}
		}
	}()
	for archive := tar.NewReader(from); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Clean(entry.Name)
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the session sent %q, which is outside the folder", entry.Name)
		}
		if err := makeRealFolder(root, path.Dir(name), 0o777); err != nil {
			return err
		}
		switch entry.Typeflag {
		case tar.TypeDir:
			err = makeRealFolder(root, name, fs.FileMode(entry.Mode).Perm()|0o700)
		case tar.TypeReg:
			if err = replaceFile(root, name, archive, fs.FileMode(entry.Mode)); err == nil {
				err = root.Chtimes(name, entry.ModTime, entry.ModTime)
			}
		case tar.TypeLink:
			// A second name for a symbolic link would lead somewhere else.
			if original, statErr := root.Lstat(entry.Linkname); statErr == nil && original.Mode().IsRegular() {
				err = relink(root, root.Link, entry.Linkname, name)
			} else {
				leftOut(name)
			}
		case tar.TypeSymlink:
			if target, staysInside := linkInside(root.FS(), source, name, entry.Linkname); staysInside && !leadsOut(root, path.Join(path.Dir(name), target)) {
				if err = relink(root, root.Symlink, target, name); err == nil {
					links = append(links, name)
				}
			} else {
				leftOut(name)
			}
		}
		if err != nil {
			return err
		}
	}
}

// makeRealFolder is MkdirAll, but takes no link for a folder.
func makeRealFolder(root *os.Root, name string, mode fs.FileMode) error {
	if name == "." {
		return nil
	}
	if err := makeRealFolder(root, path.Dir(name), 0o777); err != nil {
		return err
	}
	switch existing, err := root.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return root.Mkdir(name, mode)
	case err == nil && !existing.IsDir():
		return fmt.Errorf("%q is a folder in the session, but a link or a file here; remove it, or copy to another place", filepath.Join(root.Name(), name))
	default:
		return err
	}
}

// leadsOut tells of a way out through a link that was in the folder before. A way that can't be
// followed to its end counts too, since os.Root gives up after fewer links than the system.
func leadsOut(root *os.Root, name string) bool {
	_, err := root.Stat(name)
	return err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

func relink(root *os.Root, link func(target, name string) error, target, name string) error {
	if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return link(target, name)
}
