package userfiles

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxWatchedFolders = 50_000
	watchedEvents     = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

var errWatchedGone = Refuse(link.CauseNotFound, "the watched folder was removed or moved")

// A watcher turns inotify's notices into changes.
type watcher struct {
	root                     string
	isRecursive, withEntries bool
	inbox                    *inbox
	out                      io.Writer
	rootID                   int
	// folders has the name of each that is watched, from the root down, by inotify's number.
	folders map[int]string
	// leavers are the last few first halves of renames, which other notices may part from the second.
	leavers [8]notice
}

// watch sends changes until the host leaves.
func (w *Worker) watch(root string, isRecursive, withEntries bool) error {
	folder, err := statFolder(root)
	if err != nil {
		return err
	}
	inbox, err := openInbox()
	if err != nil {
		return err
	}
	defer closeQuietly(inbox.file)
	body := link.NewBodyWriter(w.Out)
	x := &watcher{root: root, isRecursive: isRecursive, withEntries: withEntries, inbox: inbox, out: body, folders: map[int]string{}}
	if x.rootID, err = unix.InotifyAddWatch(inbox.fd, root, watchedEvents); err != nil {
		return err
	}
	if err := x.survey(); err != nil {
		return err
	}
	if err := w.begin(folder); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, w.In)
		closeQuietly(inbox.file)
	}()
	for err == nil {
		n, isOpen := inbox.take()
		if !isOpen {
			break
		}
		if err = x.handle(n); err == nil && len(inbox.notices) == 0 {
			err = body.Flush()
		}
	}
	return errors.Join(err, body.Close())
}

// survey watches the folders that are there now, and no others.
func (x *watcher) survey() error {
	if id, err := unix.InotifyAddWatch(x.inbox.fd, x.root, watchedEvents); err != nil || id != x.rootID {
		return errWatchedGone
	}
	before := x.folders
	x.folders = map[int]string{x.rootID: ""}
	err := x.descend("", false)
	for id := range before {
		if _, isKept := x.folders[id]; !isKept {
			x.unwatch(id)
		}
	}
	return err
}

// descend watches the folders beneath one that is watched. In one that has just come, it
// also tells of all that was there before its watch began.
func (x *watcher) descend(folder string, isNew bool) error {
	if !x.isRecursive {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Join(x.root, folder)) // it may have gone again
	for _, entry := range entries {
		var err error
		switch name := filepath.Join(folder, entry.Name()); {
		case isStaged(entry.Name()):
		case isNew:
			err = x.arrive(name, entry.IsDir(), true)
		case entry.IsDir():
			err = x.enter(name, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (x *watcher) enter(folder string, isNew bool) error {
	id, err := unix.InotifyAddWatch(x.inbox.fd, filepath.Join(x.root, folder), watchedEvents|unix.IN_DONT_FOLLOW)
	switch cause := CauseOf(err); {
	case cause == link.CauseNoSpace || cause == link.CauseBusy || len(x.folders) >= maxWatchedFolders:
		return Refuse(link.CauseInvalid, "it has too many folders to watch (at most %d); watch a part of it", maxWatchedFolders)
	case err != nil || id == x.rootID: // it has gone, or is not the user's to read
		return nil
	}
	x.folders[id] = folder
	return x.descend(folder, isNew)
}

func (x *watcher) unwatch(id int) {
	_, _ = unix.InotifyRmWatch(x.inbox.fd, uint32(id)) // its folder may have gone
	delete(x.folders, id)
}

func (x *watcher) handle(n notice) error {
	folder, isWatched := x.folders[n.folder]
	name, isFolder := filepath.Join(folder, n.name), n.mask&unix.IN_ISDIR != 0
	switch {
	case n.mask&unix.IN_Q_OVERFLOW != 0:
		// First the watches, so that whoever now lists the folder misses nothing after.
		return errors.Join(x.survey(), x.tell(link.Overflowed, ""))
	case n.folder == x.rootID && n.mask&(unix.IN_DELETE_SELF|unix.IN_MOVE_SELF|unix.IN_IGNORED) != 0:
		return errWatchedGone
	case n.mask&unix.IN_IGNORED != 0:
		delete(x.folders, n.folder)
	case !isWatched || n.name == "": // a folder's parent tells of it
	case n.mask&unix.IN_MOVED_FROM != 0:
		return x.leave(n, name, isFolder)
	case isStaged(n.name):
	case n.mask&unix.IN_MOVED_TO != 0:
		from := x.leaverOf(n).name
		if strings.HasPrefix(from, replacingPrefix) {
			return x.tell(link.Written, name)
		} else if isStaged(from) {
			return errors.Join(x.tell(link.Created, name), x.tell(link.Written, name))
		}
		return x.arrive(name, isFolder, from == "")
	case n.mask&unix.IN_CREATE != 0:
		return x.arrive(name, isFolder, false)
	case n.mask&unix.IN_DELETE != 0:
		return x.tell(link.Removed, name)
	case n.mask&unix.IN_MODIFY != 0 && !isFolder:
		return x.tell(link.Written, name)
	case n.mask&unix.IN_ATTRIB != 0 && isFolder && x.isRecursive:
		return errors.Join(x.admit(name), x.tell(link.ModeChanged, name))
	case n.mask&unix.IN_ATTRIB != 0:
		return x.tell(link.ModeChanged, name)
	}
	return nil
}

// admit watches a folder that could not be read until now.
func (x *watcher) admit(folder string) error {
	id, err := unix.InotifyAddWatch(x.inbox.fd, filepath.Join(x.root, folder), watchedEvents|unix.IN_DONT_FOLLOW)
	if _, isWatched := x.folders[id]; isWatched || err != nil {
		return nil
	}
	return x.enter(folder, true)
}

func (x *watcher) leave(n notice, name string, isFolder bool) error {
	copy(x.leavers[1:], x.leavers[:])
	if x.leavers[0] = n; isStaged(n.name) {
		return nil
	}
	if isFolder {
		for id, folder := range x.folders {
			if rest, isBeneath := strings.CutPrefix(folder, name); isBeneath && (rest == "" || rest[0] == '/') {
				x.unwatch(id)
			}
		}
	}
	return x.tell(link.Renamed, name)
}

func (x *watcher) leaverOf(arrival notice) notice {
	for _, n := range x.leavers {
		if n.cookie == arrival.cookie {
			return n
		}
	}
	return notice{}
}

// arrive tells of a new name. If it was filled unseen, a file's content counts as written.
func (x *watcher) arrive(name string, isFolder, wasUnseen bool) error {
	if err := x.tell(link.Created, name); err != nil {
		return err
	}
	if isFolder && x.isRecursive {
		return x.enter(name, true)
	}
	if !isFolder && wasUnseen && hasContent(os.Lstat(filepath.Join(x.root, name))) {
		return x.tell(link.Written, name)
	}
	return nil
}

func hasContent(info fs.FileInfo, err error) bool {
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

func isStaged(name string) bool { return strings.HasPrefix(name, stagePrefix) }

func (x *watcher) tell(what link.ChangeType, name string) error {
	change := link.Change{Type: what, Name: link.Path(name)}
	if x.withEntries && (what == link.Created || what == link.Written || what == link.ModeChanged) {
		if entry, err := stat(filepath.Join(x.root, name)); err == nil {
			change.Entry = &entry
		}
	}
	return link.WriteJSON(x.out, change)
}
