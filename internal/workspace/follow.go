package workspace

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/rawjson"
)

const (
	maxSearched = 200_000 // entries
	maxCompared = 64      // notebooks
	markedCells = 16
	markedBytes = 16 << 20
	// Tools that number cells give every notebook the same short ids.
	shortestID = 6
)

// An Identity tells a notebook's file from all others, wherever it is moved.
// Nothing is written into the file, so git sees no change and a copy has its own.
type Identity struct {
	Inode uint64 `json:"inode"`
	// Born tells the file from a later one that gets its inode. Some file systems
	// give none. Times are Unix nanoseconds.
	Born     int64 `json:"born,omitempty"`
	Modified int64 `json:"modified"`
	// IDs and Sources are digests of the first cells. They outlast the inode,
	// which git and most editors replace.
	IDs     string `json:"ids,omitempty"`
	Sources string `json:"sources,omitempty"`
	// Seen is when the file was last found.
	Seen      int64 `json:"seen,omitempty"`
	IsMissing bool  `json:"missing,omitempty"`
}

// IsKnown is false of the zero Identity.
func (id Identity) IsKnown() bool { return id.Seen != 0 }

func (id Identity) isFile(other Identity) bool {
	return id.Inode == other.Inode && id.Born == other.Born && (id.Born != 0 || id.Modified == other.Modified)
}

func (id Identity) resembles(other Identity) bool {
	shared := func(ours, theirs string) (n int) {
		for mark := range strings.FieldsSeq(ours) {
			if strings.Contains(theirs, mark) {
				n++
			}
		}
		return n
	}
	return shared(id.IDs, other.IDs) > 0 || 2*shared(id.Sources, other.Sources) > len(strings.Fields(id.Sources))
}

// A Clue is what the caller knows of a notebook.
type Clue struct {
	// Path is a place to look in first.
	Path string `json:"path,omitempty"`
	// IsSaved says that the notebook has just been written anew, and IsDeleted that it was not moved.
	IsSaved   bool `json:"saved,omitempty"`
	IsDeleted bool `json:"deleted,omitempty"`
}

// A Trail is what is known of a notebook that may have moved.
type Trail struct {
	Clue
	LastPath string
	Last     Identity
	// IsOpen says that a page has the notebook, and takes for it whatever replaces it.
	IsOpen bool
	// HadFile tells a notebook that went before it was ever seen from one that has yet to be saved.
	HadFile bool
	// Others gives the notebooks that it must not be taken for.
	Others func() []Identity
}

// IsNotebook goes by a file's name.
func IsNotebook(name string) bool { return strings.EqualFold(path.Ext(name), ".ipynb") }

// Holds reports whether a name is still that of the file.
func (f *Files) Holds(name string, id Identity) bool {
	there, found := f.identify(name)
	return found && id.isFile(there)
}

// Follow finds a notebook: the same file under any name; or else a new one that has
// its name and some of its cells; or else the only such file that came as it went.
// One that is found nowhere keeps its path and is marked as missing. After that it
// is looked for only there, and where a clue says.
func (f *Files) Follow(t Trail) (string, Identity) {
	there, isThere := f.identify(t.LastPath)
	if isThere && (t.IsSaved || !t.Last.IsKnown() || t.Last.isFile(there)) {
		return t.LastPath, f.withCells(t.LastPath, there, t.Last)
	}
	if !t.Last.IsKnown() && t.HadFile {
		return t.LastPath, Identity{Seen: time.Now().UnixNano(), IsMissing: true}
	} else if !t.Last.IsKnown() {
		return t.LastPath, t.Last
	}
	searches := !t.Last.IsMissing && !t.IsDeleted
	var newer []string
	for name := range f.notebooks(t.Path, searches) {
		id, found := f.identify(name)
		if found && t.Last.isFile(id) {
			return name, f.withCells(name, id, t.Last)
		}
		// A copy that was there beside the notebook is another notebook.
		if found && searches && cmp.Or(id.Born, id.Modified) >= t.Last.Seen && len(newer) < maxCompared && !slices.Contains(newer, name) {
			newer = append(newer, name)
		}
	}
	others := sync.OnceValue(t.Others) // it is dear, and a missing notebook is looked for at every poll
	if isThere {
		there = f.withCells(t.LastPath, there, Identity{})
		if ((t.IsOpen && !t.Last.IsMissing) || t.Last.resembles(there)) && !slices.ContainsFunc(others(), there.isFile) {
			return t.LastPath, there
		}
	}
	name, id, matches := t.LastPath, t.Last, 0
	for _, candidate := range newer {
		if other, found := f.identify(candidate); found && !slices.ContainsFunc(others(), other.isFile) {
			if other = f.withCells(candidate, other, Identity{}); t.Last.resembles(other) {
				name, id, matches = candidate, other, matches+1
			}
		}
	}
	if matches == 1 {
		return name, id
	}
	t.Last.IsMissing = true
	return t.LastPath, t.Last
}

// notebooks gives a first name, and then perhaps the workspace's notebooks, from
// the top down. Hidden folders hold only checkpoints, the trash and tools' own files.
func (f *Files) notebooks(first string, all bool) func(yield func(string) bool) {
	return func(yield func(string) bool) {
		if (first != "" && !yield(first)) || !all {
			return
		}
		for folders, left := []string{"."}, maxSearched; len(folders) > 0 && left > 0; folders = folders[1:] {
			entries := f.firstEntries(folders[0], left)
			left -= len(entries)
			for _, entry := range entries {
				name := path.Join(folders[0], entry.Name())
				switch {
				case entry.Name()[0] == '.' || entry.Name() == "node_modules" || !fs.ValidPath(name):
				case entry.IsDir() && strings.Count(name, "/") < maxDepth:
					folders = append(folders, name)
				case entry.Type().IsRegular() && IsNotebook(name) && !yield(name):
					return
				}
			}
		}
	}
}

func (f *Files) firstEntries(name string, most int) []fs.DirEntry {
	folder, err := f.root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer folder.Close()
	entries, _ := folder.ReadDir(most) // what can't be read is not searched
	return entries
}

// identify leaves out the cells, and the device, whose number changes with a reboot.
func (f *Files) identify(name string) (id Identity, found bool) {
	file, _, err := f.Read(name)
	if err != nil {
		return id, false
	}
	defer file.Close()
	var stat unix.Statx_t
	if unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MTIME|unix.STATX_BTIME, &stat) != nil {
		return id, false
	}
	// Files' times lag this clock, so none that is there now can pass for a later one.
	id = Identity{Inode: stat.Ino, Modified: stat.Mtime.Sec*1e9 + int64(stat.Mtime.Nsec), Seen: time.Now().UnixNano()}
	if stat.Mask&unix.STATX_BTIME != 0 {
		id.Born = stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
	}
	return id, true
}

// withCells reads a file's first cells, unless it is as it was.
func (f *Files) withCells(name string, id, last Identity) Identity {
	if last.isFile(id) && last.Modified == id.Modified {
		id.IDs, id.Sources = last.IDs, last.Sources
	} else if file, _, err := f.Read(name); err == nil {
		defer file.Close()
		id.IDs, id.Sources = markCells(io.LimitReader(file, markedBytes))
	}
	return id
}

// markCells gives what it has when the text ends or stops making sense.
func markCells(notebook io.Reader) (ids, sources string) {
	text, _ := io.ReadAll(notebook)
	decoder := json.NewDecoder(bytes.NewReader(rawjson.Finite(text)))
	if !seekCells(decoder) {
		return "", ""
	}
	for range markedCells {
		var cell struct {
			ID     string          `json:"id"`
			Source json.RawMessage `json:"source"`
		}
		if !decoder.More() || decoder.Decode(&cell) != nil {
			break
		}
		if len(cell.ID) >= shortestID {
			ids += mark(cell.ID)
		}
		if source := joinLines(cell.Source); strings.TrimSpace(source) != "" {
			sources += mark(source)
		}
	}
	return ids, sources
}

func seekCells(decoder *json.Decoder) bool {
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return false
	}
	for decoder.More() {
		if key, _ := decoder.Token(); key == "cells" {
			token, _ := decoder.Token()
			return token == json.Delim('[')
		}
		if decoder.Decode(new(json.RawMessage)) != nil {
			break
		}
	}
	return false
}

// joinLines reads a source, which is a string or a list of them.
func joinLines(source json.RawMessage) string {
	var text strings.Builder
	for decoder := json.NewDecoder(strings.NewReader(string(source))); ; {
		token, err := decoder.Token()
		if line, isText := token.(string); isText {
			text.WriteString(line)
		} else if err != nil || decoder.InputOffset() > 1 {
			return text.String()
		}
	}
}

func mark(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:3]) + " "
}

// NearestFolder is a folder, or the nearest above it that exists.
func (f *Files) NearestFolder(name string) string {
	for ; name != path.Dir(name); name = path.Dir(name) {
		if info, err := f.root.Stat(name); err == nil && info.IsDir() {
			return name
		}
	}
	return "."
}
