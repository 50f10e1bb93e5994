package workspace

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/internal/refusal"
)

// An upload is a draft that comes in numbered parts. Any node of a cluster may get
// the next, so all of its state is in the draft's name, which between parts has a
// hash of the file's name and the number that is due.

const (
	// LastChunk is the number of an upload's final part.
	LastChunk      = -1
	uploadPatience = time.Hour
)

// waitingName is the name of a file's upload between parts, less the number.
func waitingName(target string) string {
	folder, file := path.Split(target)
	return folder + draftPrefix + digest(file)[:32] + "-"
}

// WriteChunk takes part 1, 2, … or LastChunk of a file, which appears only with
// the last. It describes what has arrived so far.
func (f *Files) WriteChunk(name string, number int, data []byte) (info fs.FileInfo, err error) {
	d, due := f.takeUpload(name)
	if number == 1 {
		if due != 0 {
			f.abandon(d)
		}
		if d, _, err = f.begin(name, 0o666); err != nil {
			return nil, explain(name, err)
		}
	} else if due == 0 {
		return nil, refusal.New(ErrInvalid, "no upload of %.300q is under way; start again with chunk 1", name)
	} else if number != due && number != LastChunk {
		f.abandon(d)
		return nil, refusal.New(ErrInvalid, "chunk %d of %.300q came in place of chunk %d; start again with chunk 1", number, name, due)
	}
	if info, err = f.advance(d, number, data); err != nil {
		f.abandon(d)
	}
	return info, explain(name, err)
}

func (f *Files) advance(d draft, number int, data []byte) (fs.FileInfo, error) {
	size := int64(len(data))
	if number == 1 {
		size = max(size, entryBytes)
	}
	if err := f.w.reserve(size); err != nil {
		return nil, err
	}
	info, err := f.extend(d, bytes.NewReader(data), number == LastChunk)
	if err != nil {
		return nil, err
	}
	if number == LastChunk {
		return info, f.finish(d, Replace)
	}
	return info, f.root.Rename(d.temporary, waitingName(d.target)+strconv.Itoa(number+1))
}

func (f *Files) abandon(d draft) {
	_ = f.root.Remove(d.temporary)
	f.w.noteRemoval()
}

// takeUpload hands over a file's upload with the number that is due, or 0 if there
// is none. It renames the draft, so that only one request has it.
func (f *Files) takeUpload(name string) (d draft, due int) {
	d.target = f.behindLinks(name)
	folder, _ := path.Split(d.target)
	prefix := waitingName(d.target)
	var waiting []string
	for _, other := range f.sweepDrafts(folder) {
		if strings.HasPrefix(other, prefix) {
			waiting = append(waiting, other)
		}
	}
	if len(waiting) != 1 { // of uploads that raced, none can be told to be the caller's
		for _, rival := range waiting {
			f.abandon(draft{temporary: rival})
		}
		return d, 0
	}
	d.temporary = folder + draftPrefix + rand.Text()
	due, err := strconv.Atoi(strings.TrimPrefix(waiting[0], prefix))
	if err != nil || f.root.Rename(waiting[0], d.temporary) != nil {
		return d, 0
	}
	return d, due
}

// sweepDrafts removes a folder's abandoned drafts, and lists the rest. The folder is
// empty, or ends with a slash.
func (f *Files) sweepDrafts(folder string) (kept []string) {
	opened, err := f.root.OpenFile(folder+".", os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil // writing there will say why
	}
	defer opened.Close()
	for err == nil {
		var names []string
		names, err = opened.Readdirnames(1024)
		for _, name := range names {
			if !strings.HasPrefix(name, draftPrefix) {
				continue
			}
			if info, err := f.root.Lstat(folder + name); err == nil && time.Since(info.ModTime()) > uploadPatience {
				f.abandon(draft{temporary: folder + name})
			} else if err == nil {
				kept = append(kept, folder+name)
			}
		}
	}
	return kept
}
