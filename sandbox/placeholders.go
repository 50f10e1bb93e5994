package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/control"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// This file serves only sessions that the first release started, whose Sentry lacks sentry/held.

const (
	maxPlaceholders = 256
	helperTimeout   = 30 * time.Second // for a short call to the Sentry
	quoted          = `("(?:[^"\\]|\\.)*")`
)

// ErrStaleFile means that a checkpoint failed because a process holds a file or
// folder that the host has removed or replaced, and whose path the sandbox has
// used since. It works again once the process lets go.
var ErrStaleFile = errors.New("a file that is in use was removed or replaced on the host")

// What gVisor says when a host folder has changed under it.
var (
	missingFile = regexp.MustCompile(`failed to walk ` + quoted + ` of type (\w+) in mount ` + quoted)
	changedType = regexp.MustCompile(`dentry\(` + quoted + ` in mount ` + quoted + `\)\.restoreFile: file type validation failed: file type changed from (\w+)`)
	staleFile   = regexp.MustCompile(`dentry\(` + quoted + `\)\.prepareSaveDead: invalidated`)
)

var sqliteCompanion = regexp.MustCompile(`-(journal|wal|shm)$`)

// A placeholder stands in, during a restore, for something that the snapshot
// has open and that the host has since removed.
type placeholder struct {
	Folder
	path  string // within the folder
	isDir bool

	root  *os.Root
	made  fs.FileInfo
	aside string // where a thing of another type that had the path waits
}

// wantedPlaceholder reads a failed restore's account, which is untrusted.
func wantedPlaceholder(said string, folders []Folder) *placeholder {
	var path, mode, mount string
	if m := missingFile.FindStringSubmatch(said); m != nil {
		path, mode, mount = m[1], m[2], m[3]
	} else if m := changedType.FindStringSubmatch(said); m != nil {
		path, mount, mode = m[1], m[2], m[3]
	}
	path, _ = strconv.Unquote(path)
	kind, _ := strconv.ParseUint(mode, 0, 32)
	for _, folder := range folders {
		if path != "" && strings.HasSuffix(mount, stagingDir+folder.Destination+`"`) && (kind == unix.S_IFDIR || kind == unix.S_IFREG) {
			return &placeholder{Folder: folder, path: strings.TrimPrefix(path, "/"), isDir: kind == unix.S_IFDIR}
		}
	}
	return nil
}

// make must be followed by remove, even if it fails.
func (p *placeholder) make() (err error) {
	if p.root, err = os.OpenRoot(p.Source); err != nil {
		return err
	}
	if there, err := p.root.Lstat(p.path); err == nil {
		if p.Destination != workspace || (p.isDir && there.IsDir()) || (!p.isDir && there.Mode().IsRegular()) {
			return fs.ErrExist
		}
		aside := p.path + ".cellblock-" + rand.Text()[:8]
		if err := p.root.Rename(p.path, aside); err != nil {
			return err
		}
		p.aside = aside
	}
	if p.isDir {
		err = p.root.Mkdir(p.path, 0o755)
	} else if f, failure := p.root.OpenFile(p.path, os.O_CREATE|os.O_EXCL, 0o644); failure == nil {
		err = f.Close()
	} else {
		err = failure
	}
	if err != nil {
		return err
	}
	if p.made, err = p.root.Lstat(p.path); err != nil || os.Geteuid() != 0 {
		return err
	}
	top, err := p.root.Stat(".")
	if err != nil {
		return err
	}
	stat := top.Sys().(*syscall.Stat_t)
	return p.root.Lchown(p.path, int(stat.Uid), int(stat.Gid))
}

// isSQLites marks a file that another connection may make, or begin to use, at any moment.
// Removing it would lose that one's commits, while an empty one does no harm, so it stays.
func (p *placeholder) isSQLites() bool {
	return p.Destination == workspace && !p.isDir && p.aside == "" && sqliteCompanion.MatchString(p.path)
}

func (p *placeholder) isThere() bool {
	if p.made == nil {
		return false
	}
	there, err := p.root.Lstat(p.path)
	return err == nil && os.SameFile(there, p.made)
}

func (p *placeholder) remove() (err error) {
	if p.root == nil {
		return nil
	}
	if p.isThere() {
		err = p.root.Remove(p.path)
	}
	if p.aside != "" {
		if _, missing := p.root.Lstat(p.path); missing == nil {
			err = errors.Join(err, fmt.Errorf("%s is taken, so what was there is now %s", p.path, p.aside))
		} else {
			err = errors.Join(err, p.root.Rename(p.aside, p.path))
		}
	}
	return errors.Join(err, p.root.Close())
}

// restoreWithPlaceholders tries again for each thing that gVisor finds missing.
func (h *Host) restoreWithPlaceholders(folders []Folder, restore func() (*Sandbox, error)) (s *Sandbox, err error) {
	var made []*placeholder
	defer func() {
		slices.Reverse(made) // a folder's contents before it
		if s != nil {
			s.forget(made)
			for _, p := range made {
				s.changes.add(FileChange{p.Destination + "/" + p.path, map[bool]abi.Change{false: abi.FileLost, true: abi.FolderLost}[p.isDir]})
			}
		}
		for _, p := range made {
			if err := p.remove(); err != nil {
				h.log.Warn("cleaning a host folder after a restore failed", "folder", p.Source, "error", err)
			}
		}
	}()
	for {
		if s, err = restore(); err == nil || len(made) == maxPlaceholders {
			return s, err
		}
		p := wantedPlaceholder(err.Error(), folders)
		if p == nil {
			return nil, err
		}
		made = append(made, p)
		failure := p.make()
		if p.isSQLites() {
			p.made = nil
			if errors.Is(failure, fs.ErrExist) {
				continue
			}
		}
		if failure != nil {
			return nil, fmt.Errorf("the session had %q open in %s, and nothing can stand in for it: %w", p.path, p.Destination, errors.Join(failure, err))
		}
	}
}

// forget deletes placeholders from inside, so that the next checkpoint knows them as deleted.
func (s *Sandbox) forget(made []*placeholder) {
	var paths []string
	for _, p := range made {
		if p.Destination == workspace && p.isThere() {
			paths = append(paths, workspace+"/"+p.path)
		}
	}
	if len(paths) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), helperTimeout)
	defer cancel()
	if err := s.callSentry(ctx, func(sentry *control.Conn) error {
		return sentry.Run(ctx, userID, append([]string{guestInSandbox, "forget"}, paths...)...)
	}); err != nil {
		s.host.log.Warn("removing placeholders from inside a sandbox failed", "sandbox", s.id, "error", err)
	}
}

// explainStale turns gVisor's account of a vanished file into ErrStaleFile.
func explainStale(err error) error {
	if err != nil {
		if m := staleFile.FindStringSubmatch(err.Error()); m != nil {
			return fmt.Errorf("%w: %s; close it, or change to another folder", ErrStaleFile, m[1])
		}
	}
	return err
}
