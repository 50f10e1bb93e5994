// Package userfiles carries out the link's file actions. It runs inside a sandbox
// as the user, so it reaches only what the user's code could. It is the server's
// own package.
package userfiles

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	stagePrefix = ".cellblock-upload-"
	// replacingPrefix tells a watch that the upload's file is not new.
	replacingPrefix = stagePrefix + "over-"
)

// errDisturbed is for an upload whose stage has changed. A fork has a copy of the worker,
// which finds its upload cut, and in a shared workspace clears up the original's.
var errDisturbed = Refuse(link.CauseConflict, "the unfinished upload was removed, by code or by a fork that shares the workspace; try again")

// A Worker serves one request.
type Worker struct {
	// Dir is what relative paths are beneath, and Home what ~ stands for.
	Dir, Home string
	In        io.Reader
	Out       io.Writer
	// Notes gets what Discard needs to clean up if the worker is killed.
	Notes io.Writer
}

// Serve reads a request and answers it.
func (w *Worker) Serve() {
	var request link.FileRequest
	if link.ReadJSON(w.In, &request) != nil {
		return
	}
	path := w.resolve(request.Path)
	act := w.act
	if request.ForUser {
		act = w.actForUser
	}
	reply, err := act(request, path)
	if err != nil {
		reply = link.FileReply{Error: explain(err, path), Cause: CauseOf(err)}
	}
	_ = link.WriteJSON(w.Out, reply) // a host that has left can't be told
}

func (w *Worker) act(request link.FileRequest, path string) (reply link.FileReply, err error) {
	switch request.Action {
	case link.FileStat:
	case link.FileMkdir:
		if _, err := os.Stat(path); err != nil {
			reply.Count = 1
		}
		err = os.MkdirAll(path, 0o755)
	case link.FileMove:
		from := path
		path = w.resolve(request.To)
		err = move(from, path, request.Force)
	case link.FileRemove:
		return link.FileReply{Entry: link.Entry{Path: link.Path(path)}}, w.remove(path, request.Force)
	case link.FileList:
		return reply, w.list(path, request.Depth, request.Limit)
	case link.FileRead:
		return reply, w.read(path)
	case link.FilePack:
		if len(request.Only) > 0 {
			return reply, w.packOnly(path, request.Only)
		}
		return reply, w.pack(path, request.Format)
	case link.FileWrite, link.FileWriteWithMetadata:
		err = w.write(path, request.Mode, request.Metadata)
	case link.FileWatch:
		return reply, w.watch(path, request.Recursive, request.WithEntries)
	case link.FileUnpack:
		reply.Count, err = w.unpack(path)
	case link.FileMirrorOut:
		if err := w.begin(link.Entry{}); err != nil {
			return reply, err
		}
		return reply, w.send(func(body io.Writer) error { return mirrorOut(request.Roots, body) })
	case link.FileMirrorIn:
		if err := w.begin(link.Entry{}); err != nil {
			return reply, err
		}
		return reply, mirrorIn(request.Roots, link.NewBodyReader(w.In))
	default:
		err = Refuse(link.CauseConflict, "this session began under an older Cellblock, which lacks %q", request.Action)
	}
	if err == nil {
		reply.Entry, err = stat(path)
	}
	return reply, err
}

func (w *Worker) resolve(given link.Path) string {
	switch path := string(given); {
	case path == "~" || strings.HasPrefix(path, "~/"):
		return filepath.Join(w.Home, path[1:])
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	default:
		return filepath.Join("/", w.Dir, path)
	}
}

// begin sends the reply that comes before a body.
func (w *Worker) begin(entry link.Entry) error {
	return link.WriteJSON(w.Out, link.FileReply{Entry: entry})
}

// send ends the body even if fill fails, so that the last reply can say why.
func (w *Worker) send(fill func(io.Writer) error) error {
	body := link.NewBodyWriter(w.Out)
	err := fill(body)
	return errors.Join(err, body.Close())
}

// stageIn names a place where an upload grows until it is whole.
func (w *Worker) stageIn(dir, prefix string) string {
	path := filepath.Join(dir, prefix+rand.Text()[:12])
	_, _ = fmt.Fprintln(w.Notes, strconv.QuoteToASCII(path))
	return path
}

// Discard removes what a killed worker had staged, given its notes.
func Discard(notes string) error {
	line, _, _ := strings.Cut(notes, "\n")
	path, err := strconv.Unquote(line)
	if err != nil || !strings.HasPrefix(filepath.Base(path), stagePrefix) {
		return err
	}
	return os.RemoveAll(path)
}

type refusal struct {
	cause link.Cause
	text  string
}

func (r refusal) Error() string { return r.text }

// Refuse makes an error with the given cause.
func Refuse(cause link.Cause, format string, args ...any) error {
	return refusal{cause, fmt.Sprintf(format, args...)}
}

var causes = map[link.Cause][]syscall.Errno{
	link.CauseNotFound: {syscall.ENOENT},
	link.CauseDenied:   {syscall.EACCES, syscall.EPERM, syscall.EROFS},
	link.CauseExists:   {syscall.EEXIST},
	link.CauseConflict: {syscall.ENOTEMPTY, syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP, syscall.EBUSY, syscall.EXDEV, syscall.ENXIO},
	link.CauseInvalid:  {syscall.EINVAL, syscall.ENAMETOOLONG, syscall.E2BIG},
	link.CauseNoSpace:  {syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG},
	link.CauseBusy:     {syscall.EAGAIN, syscall.EMFILE, syscall.ENOMEM},
}

// CauseOf sorts an error for the host.
func CauseOf(err error) link.Cause {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused.cause
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	for cause, numbers := range causes {
		if slices.Contains(numbers, errno) {
			return cause
		}
	}
	return ""
}

// explain names the file at fault, and never a staged one.
func explain(err error, path string) string {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		if err = failed.Err; filepath.IsAbs(failed.Path) && !strings.Contains(failed.Path, stagePrefix) {
			path = failed.Path
		}
	} else if failed, ok := errors.AsType[*os.LinkError](err); ok {
		err = failed.Err
	}
	if errors.Is(err, syscall.ENOSPC) {
		return fmt.Sprintf("%.300q: the session's disk is full (%v)", path, err)
	}
	return fmt.Sprintf("%.300q: %v", path, err)
}
