package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/render"
)

const (
	workspaceDir = "/workspace"
	// defaultFolder takes the files of a run that has no notebook to be named after.
	defaultFolder = "cellblock-files"
	maxNamed      = 10
	maxReturned   = 10_000
)

// fileFlags are what `exec` and `run` are told of files.
type fileFlags struct {
	with     []string
	maxBytes policy.Size
}

func addFileFlags(command *cobra.Command) *fileFlags {
	f := &fileFlags{maxBytes: 1 << 30}
	command.Flags().StringArrayVar(&f.with, "with", nil, "`file` or folder to send in, at the path that the code would use here; repeatable")
	command.Flags().Var(&f.maxBytes, "max-files-size", "most that a fresh sandbox's written files may take here together; 0 only names them")
	return f
}

// A transfer is one run's files, both ways.
type transfer struct {
	*call
	sent *upload
	// cargo is empty for a session, which keeps its files.
	cargo    client.Cargo
	download *download
	close    func()
}

// beginTransfer sends the files to a session, or if that is nil gets them ready for a fresh
// sandbox. The code's paths start from base, and what it writes will be in a folder like name.
func (c *call) beginTransfer(f *fileFlags, session *client.Session, base, name string) (*transfer, error) {
	sent, err := planUpload(base, f.with, session != nil)
	if err != nil {
		return nil, err
	}
	x := &transfer{call: c, sent: sent, download: &download{name: name, room: int64(f.maxBytes), failed: map[string]error{}, saved: map[string]bool{}}}
	archive := sent.open(c.note)
	x.close = func() {
		_ = archive.Close() // a pipe
		x.download.discard()
	}
	switch {
	case session == nil:
		x.cargo = client.Cargo{Dir: sent.dir(), MaxBytes: cmp.Or(int64(f.maxBytes), -1), OnPiece: x.download.take}
		if len(f.with) > 0 {
			x.cargo.Archive = archive
		}
	case len(f.with) > 0:
		if err := session.UploadArchive(c, ".", archive); err != nil {
			x.close()
			return nil, err
		}
	}
	return x, nil
}

// finish keeps the files that came back, and says what became of each. The folder is
// "" if there is none.
func (x *transfer) finish(files []client.FileChange, isTruncated bool, outputs []client.Output) (folder string, err error) {
	defer x.adviseWith(x.sent, outputs, files)
	if x.cargo.OnPiece == nil {
		return "", nil
	}
	start := filepath.Join(workspaceDir, x.sent.dir())
	var kept, leftOut []string
	for _, file := range files {
		reason := file.Omitted
		if failure := x.download.failed[file.Path]; failure != nil {
			reason, err = fmt.Sprint("it can't be saved here: ", failure), exitError{code: exitOther}
		} else if strings.Contains(reason, "past their limit") {
			reason += " (--max-files-size)"
		}
		if reason == "" && x.download.saved[file.Path] {
			kept = append(kept, file.Path)
		} else if file.Change != "deleted" {
			x.download.remove(file.Path)
			leftOut = append(leftOut, fmt.Sprintf("%s: %s", render.Line(strings.TrimPrefix(file.Path, start+"/"), 200), render.Line(cmp.Or(reason, "it did not arrive"), 300)))
		}
	}
	if len(kept) > 0 {
		if slices.ContainsFunc(kept, func(name string) bool { return !isWithin(name, start) }) {
			start = workspaceDir
		}
		var keepErr error
		if folder, keepErr = x.download.keep(relative(workspaceDir, start)); keepErr != nil {
			return "", keepErr
		}
		for i := range kept {
			kept[i] = render.Line(relative(start, kept[i]), 60)
		}
		names, noun := strings.Join(kept[:min(len(kept), maxNamed)], ", "), "files"
		if len(kept) > maxNamed {
			names += ", …"
		} else if len(kept) == 1 {
			noun = "file"
		}
		x.note("Saved %d %s that the code wrote in %s/: %s", len(kept), noun, folder, names)
	}
	for _, line := range leftOut[:min(len(leftOut), maxNamed)] {
		x.note("Left out %s", line)
	}
	if len(leftOut) > maxNamed {
		x.note("Left out %d more, which --json lists", len(leftOut)-maxNamed)
	}
	if isTruncated {
		x.note("The code may have written more files: past %d, or where they can't be listed, they don't come back. Run it in a session, and use cp.", maxReturned)
	}
	return folder, err
}

// A download gathers files in a hidden folder, which gets its name only when all have come.
// It makes no link, so no name that a sandbox chose can lead out of it.
type download struct {
	name   string
	draft  *os.Root
	room   int64
	saved  map[string]bool
	failed map[string]error
}

// take goes on after a file that it can't save, since the run's result is still to come.
func (in *download) take(piece client.FilePiece) error {
	if in.room -= int64(len(piece.Content)); in.room < 0 || len(in.saved) > maxReturned {
		return errors.New("the gateway sent more files than were asked for")
	}
	if in.saved[piece.Path] = true; in.failed[piece.Path] == nil {
		err := in.write(piece)
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			err = cause.Err
		}
		in.failed[piece.Path] = err
	}
	return nil
}

func (in *download) write(piece client.FilePiece) error {
	name, isInside := strings.CutPrefix(piece.Path, workspaceDir+"/")
	if !isInside || !filepath.IsLocal(name) {
		return errors.New("it is outside " + workspaceDir)
	}
	if in.draft == nil {
		draft := filepath.Join(filepath.Dir(in.name), ".cellblock-"+rand.Text())
		err := os.Mkdir(draft, 0o777)
		if err == nil {
			in.draft, err = os.OpenRoot(draft)
		}
		if err != nil {
			return err
		}
	}
	flags := os.O_WRONLY | os.O_APPEND
	if piece.Offset == 0 {
		flags |= os.O_CREATE | os.O_EXCL
		if err := in.draft.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			return err
		}
	}
	mode, _ := strconv.ParseUint(piece.Mode, 8, 9) // without one, the file is private
	file, err := in.draft.OpenFile(name, flags, fs.FileMode(mode)|0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(piece.Content)
	return cmp.Or(err, file.Close())
}

// remove drops a file that is not whole.
func (in *download) remove(path string) {
	if in.draft != nil && in.saved[path] {
		_ = in.draft.Remove(strings.TrimPrefix(path, workspaceDir+"/")) // it may never have been made
	}
}

// keep gives a folder of the draft the first name that is free.
func (in *download) keep(inner string) (string, error) {
	for number, name := 2, in.name; ; number, name = number+1, fmt.Sprint(in.name, "-", number) {
		// A folder replaces nothing: Rename refuses another folder, and the system any other file.
		err := os.Rename(filepath.Join(in.draft.Name(), inner), name)
		if err == nil {
			return name, nil
		} else if _, absent := os.Lstat(name); absent != nil {
			draft := in.draft.Name()
			in.draft = nil
			return "", fmt.Errorf("the files that the code wrote are in %s: %w", draft, err)
		}
	}
}

func (in *download) discard() {
	if in.draft != nil {
		_ = errors.Join(in.draft.Close(), os.RemoveAll(in.draft.Name())) // nothing of worth is left there
	}
}
