package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/render"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const (
	// TransferTime bounds the bringing back of one run's files.
	TransferTime = time.Hour

	maxWrittenFiles = 10_000
	pieceBytes      = 192 << 10
	bytecodeFolder  = "__pycache__"
)

// toolFolders are no results. Git also runs what a repository's own files name.
var toolFolders = []string{bytecodeFolder, ".git", "node_modules", "site-packages"}

// A Harvest brings back what code writes in a sandbox that is about to be destroyed.
type Harvest struct {
	// MaxBytes bounds the contents together.
	MaxBytes int64
	// Send, if set, is given the contents, which are then not held.
	Send func(client.FilePiece) error

	began  time.Time
	before remote.Survey
}

// Written is what a Harvest found.
type Written struct {
	Files       []client.FileChange
	IsTruncated bool
	// Bytes counts the contents that came back.
	Bytes int64
}

func surveyWorkspace(ctx context.Context, sandbox *remote.Client) (remote.Survey, error) {
	return sandbox.Survey(ctx, kernels.WorkDir, func(name string) bool { return slices.Contains(toolFolders, name) })
}

// Begin notes the files that are there before the code runs, unless there are known to be none.
func (h *Harvest) Begin(ctx context.Context, k *kernels.Kernel, isEmpty bool) error {
	if h.began = time.Now(); isEmpty {
		return nil
	}
	sandbox, release, err := k.Remote(ctx)
	if err != nil {
		return err
	}
	defer release()
	h.before, err = surveyWorkspace(ctx, sandbox)
	return err
}

// Gather gives each file that was written since Begin, with its content or the reason
// why not. After an error it still gives what it had found.
func (h *Harvest) Gather(ctx context.Context, k *kernels.Kernel) (Written, error) {
	ctx, cancel := context.WithTimeout(ctx, TransferTime)
	defer cancel()
	bare := closeFiles(ctx, k)
	w := Written{Files: []client.FileChange{}, IsTruncated: true}
	sandbox, release, err := k.Remote(ctx)
	if err != nil {
		return w, err
	}
	defer release()
	var after remote.Survey
	if !slices.Contains(bare, kernels.WorkDir) {
		if after, err = surveyWorkspace(ctx, sandbox); err != nil {
			return w, err
		}
	}
	w.Files = append(w.Files, h.changes(after)...)
	w.IsTruncated = after.IsPartial || len(w.Files) > maxWrittenFiles
	// Those nearest the top are the likeliest to be results.
	slices.SortStableFunc(w.Files, func(a, b client.FileChange) int { return strings.Count(a.Path, "/") - strings.Count(b.Path, "/") })
	w.Files = w.Files[:min(len(w.Files), maxWrittenFiles)]
	err = h.read(ctx, sandbox, &w)
	w.Files = append(w.Files, h.strays(ctx, sandbox, bare)...)
	slices.SortFunc(w.Files, func(a, b client.FileChange) int { return cmp.Compare(a.Path, b.Path) })
	return w, err
}

// changes gives, by path, what differs from the first survey. Those to read have a Mode.
func (h *Harvest) changes(after remote.Survey) (files []client.FileChange) {
	for _, name := range slices.Sorted(maps.Keys(after.Entries)) {
		entry := after.Entries[name]
		old, existed := h.before.Entries[name]
		isSame := existed && old.Type == entry.Type && old.Size == entry.Size && old.Modified.Equal(entry.Modified) && old.Target == entry.Target
		isUnknown := !existed && h.before.IsPartial && entry.Modified.Before(h.began)
		if isSame || isUnknown || (entry.Type == link.TypeDirectory && path.Base(name) == bytecodeFolder) {
			continue
		}
		file := client.FileChange{Path: name, Change: "created", Size: max(0, entry.Size)}
		if existed {
			file.Change = "changed"
		}
		switch {
		case !utf8.ValidString(name):
			file.Omitted = "its name is not UTF-8"
		case entry.Type == link.TypeDirectory:
			file.Size, file.Omitted = 0, "it is a tool's own folder; put it in an archive to have it"
		case entry.Type == link.TypeSymlink:
			file.Omitted = fmt.Sprintf("it is a link, to %.200q", entry.Target)
		case entry.Type != link.TypeFile:
			file.Omitted = "it is a pipe, socket or device"
		default:
			file.Mode = fmt.Sprintf("%04o", entry.Mode&0o777)
		}
		files = append(files, file)
	}
	for _, name := range slices.Sorted(maps.Keys(h.before.Entries)) {
		if _, remains := after.Entries[name]; !remains && !after.IsPartial {
			files = append(files, client.FileChange{Path: name, Change: "deleted"})
		}
	}
	return files
}

// read takes the smallest files first, so that a large one crowds out no other.
func (h *Harvest) read(ctx context.Context, sandbox *remote.Client, w *Written) error {
	var bySize []*client.FileChange
	for i := range w.Files {
		if w.Files[i].Mode != "" {
			bySize = append(bySize, &w.Files[i])
		}
	}
	slices.SortStableFunc(bySize, func(a, b *client.FileChange) int { return cmp.Compare(a.Size, b.Size) })
	tooLarge := "it would take the files past their limit of " + render.Bytes(h.MaxBytes)
	var paths []string
	waiting, room := map[string]*client.FileChange{}, h.MaxBytes
	for _, file := range bySize {
		if file.Omitted = tooLarge; file.Size <= room && h.MaxBytes > 0 {
			paths, waiting[file.Path], room = append(paths, file.Path), file, room-file.Size
		}
	}
	var err error
	// A file that fails, as when a process left behind shortens it, costs only itself.
	for failures := 0; len(paths) > 0 && failures < 10; failures++ {
		err = sandbox.ReadFiles(ctx, kernels.WorkDir, paths, func(name string, size int64, content io.Reader) error {
			file := waiting[name]
			delete(waiting, name)
			if file.Size = size; size > h.MaxBytes-w.Bytes {
				return fmt.Errorf("%.200q grew", name)
			}
			w.Bytes += size
			if err := h.deliver(ctx, file, content); err != nil {
				file.Content, file.Omitted = nil, fmt.Sprintf("it could not be read: %v", err)
				return err
			}
			file.Omitted = ""
			return nil
		})
		if err == nil {
			break
		}
		paths = slices.DeleteFunc(paths, func(name string) bool { return waiting[name] == nil })
	}
	for _, file := range waiting {
		file.Omitted = "it could not be read"
	}
	return err
}

func (h *Harvest) deliver(ctx context.Context, file *client.FileChange, content io.Reader) error {
	if h.Send == nil {
		if err := budget.Of(ctx).Take(file.Size); err != nil {
			return err
		}
		file.Content = make([]byte, file.Size)
		_, err := io.ReadFull(content, file.Content)
		return err
	}
	buffer := make([]byte, min(file.Size, pieceBytes))
	for offset := int64(0); offset == 0 || offset < file.Size; offset += pieceBytes {
		piece := buffer[:min(file.Size-offset, pieceBytes)]
		if _, err := io.ReadFull(content, piece); err != nil {
			return err
		}
		if err := h.Send(client.FilePiece{Path: file.Path, Mode: file.Mode, Offset: offset, Content: piece}); err != nil {
			return err
		}
	}
	return nil
}

// strays finds the files that were put in the two other places where people save things.
// Hidden ones and temporary ones are programs' own.
func (h *Harvest) strays(ctx context.Context, sandbox *remote.Client, bare []string) (files []client.FileChange) {
	for _, folder := range []string{"/tmp", "/home/user"} {
		if slices.Contains(bare, folder) {
			continue
		}
		listing, _ := sandbox.List(ctx, folder, 1, maxFiles) // code may have made it unreadable
		for _, entry := range listing.Entries {
			name := prefix(string(entry.Path), maxPathBytes)
			isOwn := strings.HasPrefix(path.Base(name), ".") || strings.HasPrefix(path.Base(name), "tmp") || strings.HasPrefix(name, kernels.WorkDir)
			if entry.Type == link.TypeFile && !isOwn && entry.Modified.After(h.began.Add(-time.Second)) {
				files = append(files, client.FileChange{Path: name, Change: "created", Size: max(0, entry.Size), Omitted: "it is outside " + kernels.WorkDir})
			}
		}
	}
	return files
}
