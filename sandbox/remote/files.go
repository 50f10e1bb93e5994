package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxPathBytes = 4095
	// MaxEntries is the most that one list holds.
	MaxEntries   = 10_000
	maxListBytes = 16 << 20
)

// begin starts an action and returns its first reply. A path is absolute, or
// beneath the working directory, or beneath the home folder if it begins with ~.
func (c *Client) begin(ctx context.Context, request link.FileRequest) (*stream, link.FileReply, error) {
	request.ForUser = c.forUser
	for _, path := range []link.Path{request.Path, request.To} {
		if len(path) > maxPathBytes || strings.Contains(string(path), "\x00") {
			return nil, link.FileReply{}, refuse(link.CauseInvalid, "a path can't hold a NUL or be over %d bytes", maxPathBytes)
		}
	}
	if len(request.Metadata) > 0 {
		request.Action = link.FileWriteWithMetadata
	}
	op := link.OpFiles
	if request.Action == link.FileMirrorOut || request.Action == link.FileMirrorIn {
		op = link.OpMirror
	}
	s, _, err := c.open(ctx, link.Request{Op: op, Kernel: &link.KernelSpec{Dir: c.session.Dir, Limits: c.session.Limits}})
	if err != nil {
		return nil, link.FileReply{}, err
	}
	var reply link.FileReply
	if err = s.explain(link.WriteJSON(s, request)); err == nil {
		reply, err = s.reply()
	}
	if err != nil {
		if s.close(); strings.HasSuffix(reply.Error, fmt.Sprintf("which lacks %q", request.Action)) {
			err = refuse(link.CauseConflict, "%v; restart the session, which keeps its files", err)
		}
		return nil, reply, c.explainNoSpace(err, 0)
	}
	return s, reply, nil
}

func (s *stream) reply() (reply link.FileReply, err error) {
	switch err := link.ReadJSON(s, &reply); {
	case err != nil:
		return reply, s.explain(err)
	case reply.Error != "":
		return reply, refusalOf(s.observer, reply.Cause, reply.Error)
	case reply.Entry.Size < 0 || len(reply.Entry.Path) > 2*maxPathBytes:
		return reply, fmt.Errorf("%w: an impossible file", link.ErrProtocol)
	}
	return reply, nil
}

func (c *Client) act(ctx context.Context, request link.FileRequest) (link.FileReply, error) {
	s, reply, err := c.begin(ctx, request)
	if err == nil {
		s.close()
		c.report(request, reply)
	}
	return reply, err
}

// again repeats what is safe to repeat, if a checkpoint cuts it, as it does an old guest's.
func again(attempt func() error) (err error) {
	for range 3 {
		if err = attempt(); !errors.Is(err, ErrCut) {
			break
		}
	}
	return err
}

// Stat describes a path, and a symbolic link as itself.
func (c *Client) Stat(ctx context.Context, path string) (entry link.Entry, err error) {
	err = again(func() error {
		reply, err := c.act(ctx, link.FileRequest{Action: link.FileStat, Path: link.Path(path)})
		entry = reply.Entry
		return err
	})
	return entry, err
}

// Mkdir makes a folder and its parents, and reports whether it is new.
func (c *Client) Mkdir(ctx context.Context, path string) (entry link.Entry, isNew bool, err error) {
	reply, err := c.act(ctx, link.FileRequest{Action: link.FileMkdir, Path: link.Path(path)})
	return reply.Entry, reply.Count > 0, err
}

// Move renames a file or folder, and makes the parents of its new place.
func (c *Client) Move(ctx context.Context, from, to string, mayReplace bool) (link.Entry, error) {
	reply, err := c.act(ctx, link.FileRequest{Action: link.FileMove, Path: link.Path(from), To: link.Path(to), Force: mayReplace})
	return reply.Entry, err
}

// Remove deletes a file, a link or a folder.
func (c *Client) Remove(ctx context.Context, path string, withContents bool) error {
	_, err := c.act(ctx, link.FileRequest{Action: link.FileRemove, Path: link.Path(path), Force: withContents})
	return err
}

// A Listing is what is in a folder, by name, each folder before its contents.
type Listing struct {
	Folder    link.Entry
	Entries   []link.Entry
	Truncated bool
}

// List gives up to limit entries, and at most MaxEntries, from depth levels of a folder.
func (c *Client) List(ctx context.Context, path string, depth, limit int) (listing Listing, err error) {
	limit = min(limit, MaxEntries)
	err = again(func() error {
		s, reply, err := c.begin(ctx, link.FileRequest{Action: link.FileList, Path: link.Path(path), Depth: depth, Limit: limit + 1})
		if err != nil {
			return err
		}
		defer s.close()
		listing = Listing{Folder: reply.Entry}
		for body := (&io.LimitedReader{R: link.NewBodyReader(s), N: maxListBytes}); ; {
			var entry link.Entry
			switch err := link.ReadJSON(body, &entry); {
			case body.N == 0 || (err == nil && len(listing.Entries) >= limit):
				listing.Truncated = true
				return nil
			case errors.Is(err, io.EOF):
				_, err = s.reply()
				return err
			case err != nil:
				return s.explain(err)
			}
			listing.Entries = append(listing.Entries, entry)
		}
	})
	return listing, err
}
