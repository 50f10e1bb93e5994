package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cellblock/cellblock/sandbox/link"
)

// Upload replaces a file with all of content, or else leaves it as it was. It
// makes the parents. A nil mode keeps the old file's, or gives 0644.
func (c *Client) Upload(ctx context.Context, path string, content io.Reader, mode *uint32) (link.Entry, error) {
	return c.UploadWithMetadata(ctx, path, content, mode, nil)
}

// UploadWithMetadata is Upload, and gives the file its metadata in the same step.
func (c *Client) UploadWithMetadata(ctx context.Context, path string, content io.Reader, mode *uint32, metadata map[string]string) (link.Entry, error) {
	if err := CheckMetadata(metadata); err != nil {
		return link.Entry{}, err
	}
	reply, err := c.send(ctx, link.FileRequest{Action: link.FileWrite, Path: link.Path(path), Mode: mode, Metadata: metadata}, content)
	return reply.Entry, err
}

// CheckMetadata refuses what a file can't carry.
func CheckMetadata(metadata map[string]string) error {
	const maxKeyBytes = 246 // with its prefix, the longest name of an extended attribute
	size := 0
	for key, value := range metadata {
		switch size += len(key) + len(value); {
		case key == "" || len(key) > maxKeyBytes || strings.Contains(key, "\x00"):
			return refuse(link.CauseInvalid, "a key of metadata has 1 to %d bytes and no NUL, unlike %.80q", maxKeyBytes, key)
		case !utf8.ValidString(key) || !utf8.ValidString(value):
			return refuse(link.CauseInvalid, "the metadata %.80q is not UTF-8", key)
		case size > link.MaxMetadataBytes:
			return refuse(link.CauseInvalid, "a file's metadata has at most %d bytes in its keys and values together", link.MaxMetadataBytes)
		}
	}
	return nil
}

// Unpack merges a tar, tar.gz or zip archive into a folder, which it makes, with
// modes, times and links, and counts its entries. A bad archive changes nothing.
func (c *Client) Unpack(ctx context.Context, dir string, archive io.Reader) (folder link.Entry, count int, err error) {
	reply, err := c.send(ctx, link.FileRequest{Action: link.FileUnpack, Path: link.Path(dir)}, archive)
	return reply.Entry, reply.Count, err
}

// send returns an error of content's as it is.
func (c *Client) send(ctx context.Context, request link.FileRequest, content io.Reader) (reply link.FileReply, err error) {
	s, _, err := c.begin(ctx, request)
	if err != nil {
		return reply, err
	}
	defer s.close()
	// A worker that fails answers at once, and stops reading.
	early := *s
	early.isPatient = true
	_ = s.conn.SetReadDeadline(time.Time{})
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		reply, err = early.reply()
		link.Abort(s.conn)
	}()
	source := &watchedReader{Reader: content}
	body := link.NewBodyWriter(s)
	sent, sendErr := io.Copy(body, source)
	if sendErr == nil {
		sendErr = body.Close()
	}
	if sendErr != nil && (source.err != nil || errors.Is(s.explain(sendErr), ErrSilent)) {
		link.Abort(s.conn)
	}
	overdue := time.AfterFunc(patience, func() { link.Abort(s.conn) })
	<-answered
	if overdue.Stop(); source.err != nil {
		return link.FileReply{}, source.err
	}
	if err == nil {
		c.report(request, reply)
	}
	return reply, c.explainNoSpace(err, sent)
}

type watchedReader struct {
	io.Reader
	err error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != io.EOF { // only the bare value is a clean end
		r.err = err
	}
	return n, err
}

// An Archive is a folder's contents as they stream from the sandbox. It gives
// io.EOF only if it is whole.
type Archive struct {
	Folder link.Entry
	stream *stream
	body   io.Reader
	err    error
}

// Pack archives what is in a folder, without devices, pipes and sockets.
func (c *Client) Pack(ctx context.Context, dir string, format link.Format) (*Archive, error) {
	if format != link.Tar && format != link.TarGz && format != link.Zip {
		return nil, refuse(link.CauseInvalid, "the format must be tar, tar.gz or zip, not %.40q", format)
	}
	s, reply, err := c.begin(ctx, link.FileRequest{Action: link.FilePack, Path: link.Path(dir), Format: format})
	if err != nil {
		return nil, err
	}
	return &Archive{Folder: reply.Entry, stream: s, body: link.NewBodyReader(s)}, nil
}

func (a *Archive) Read(p []byte) (n int, err error) {
	if a.err != nil {
		return 0, a.err
	}
	if n, err = a.body.Read(p); !errors.Is(err, io.EOF) {
		a.err = a.stream.explain(err)
	} else if _, a.err = a.stream.reply(); a.err == nil {
		a.err = io.EOF
	}
	return n, a.err
}

// Close ends the transfer.
func (a *Archive) Close() error {
	a.stream.close()
	return nil
}

// Copy merges folders of one sandbox into the same places in another. It skips a
// folder that is missing, and goes on after one that fails. Bound it with ctx.
func Copy(ctx context.Context, from, to *Client, dirs []link.Path) (failures error) {
	for _, dir := range dirs {
		archive, err := from.Pack(ctx, string(dir), link.Tar)
		if err == nil {
			_, _, err = to.Unpack(ctx, string(dir), archive)
			_ = archive.Close()
		} else if CauseOf(err) == link.CauseNotFound {
			continue
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("copy %s: %w", dir, err))
		}
	}
	return failures
}

// A File is a regular file as it was when opened: what is added later is not
// read. Reading goes on after a checkpoint, unless the file has changed.
type File struct {
	link.Entry
	client *Client
	ctx    context.Context
	offset int64
	stream *stream
	body   io.Reader // nil until the stream has been told where to begin
}

// Open opens a file, through any links, for as long as ctx lasts.
func (c *Client) Open(ctx context.Context, path string) (*File, error) {
	f := &File{client: c, ctx: ctx}
	if err := again(func() (err error) {
		var reply link.FileReply
		f.stream, reply, err = c.begin(ctx, link.FileRequest{Action: link.FileRead, Path: link.Path(path)})
		f.Entry = reply.Entry
		return err
	}); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *File) Read(p []byte) (n int, err error) {
	if f.offset >= f.Size {
		return 0, io.EOF
	}
	for range maxResumes {
		n, err = f.readOnce(p[:min(int64(len(p)), f.Size-f.offset)])
		if f.offset += int64(n); !errors.Is(err, ErrCut) {
			break
		}
		if _ = f.Close(); n > 0 {
			return n, nil
		}
	}
	return n, err
}

func (f *File) readOnce(p []byte) (int, error) {
	if f.stream == nil {
		s, reply, err := f.client.begin(f.ctx, link.FileRequest{Action: link.FileRead, Path: f.Path})
		if err != nil {
			return 0, err
		}
		if reply.Entry.Size != f.Size || !reply.Entry.Modified.Equal(f.Modified) {
			s.close()
			return 0, refuse(link.CauseConflict, "%.300q changed while it was read", f.Path)
		}
		f.stream = s
	}
	if f.body == nil {
		if err := link.WriteJSON(f.stream, link.FileRequest{Offset: f.offset}); err != nil {
			return 0, f.stream.explain(err)
		}
		f.body = link.NewBodyReader(f.stream)
	}
	n, err := f.body.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, f.stream.explain(err)
	}
	if _, err = f.stream.reply(); err == nil {
		err = fmt.Errorf("%w: a file ended early", link.ErrProtocol)
	}
	return n, err
}

// Seek costs nothing before the first Read.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += f.Size
	}
	if offset < 0 {
		return 0, errors.New("seek before the file's start")
	}
	if offset != f.offset && f.body != nil {
		_ = f.Close()
	}
	f.offset = offset
	return offset, nil
}

// Close ends the transfer.
func (f *File) Close() error {
	if f.stream != nil {
		f.stream.close()
	}
	f.stream, f.body = nil, nil
	return nil
}
