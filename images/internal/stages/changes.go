package stages

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/cellblock/cellblock/internal/policy"
)

// maxOwnChanges is far above what a sandbox makes for itself as it starts.
const maxOwnChanges = 10_000

// changes are the entries of a layer, by name.
type changes map[string]*tar.Header

// ownChanges lists what a sandbox has made before any step, such as mount points and the gateway's
// certificate authority. None of that belongs in an image.
func ownChanges(ctx context.Context, box Sandbox) (changes, error) {
	own := changes{}
	return own, eachChange(ctx, box, func(header *tar.Header, _ io.Reader) error {
		if own[header.Name] = header; len(own) > maxOwnChanges {
			return errors.New("the sandbox has changed too many files as it started")
		}
		return nil
	})
}

// writeOthers writes a layer of the sandbox's changes, less those that are still as they were.
func (own changes) writeOthers(ctx context.Context, box Sandbox, to io.Writer, maxBytes int64) error {
	buffered := bufio.NewWriterSize(to, 1<<20)
	layer := tar.NewWriter(buffered)
	skipped, left := changes{}, maxBytes
	err := eachChange(ctx, box, func(header *tar.Header, content io.Reader) error {
		if isCovered(header.Name) {
			return nil
		}
		if isSame(own[header.Name], header) {
			skipped[header.Name] = header
			return nil
		}
		// By its size and not by its blocks, since the holes of a sparse file are written out.
		if header.Size >= left {
			return fmt.Errorf("the step's files are over the limit of %v", policy.Size(maxBytes))
		}
		left -= header.Size + 1024 + int64(len(header.Name)+len(header.Linkname))
		headers := []*tar.Header{header}
		for dir := path.Dir(header.Name); dir != "/"; dir = path.Dir(dir) {
			if folder := skipped[dir]; folder != nil { // it is needed after all
				headers = append(headers, folder)
				delete(skipped, dir)
			}
		}
		for _, h := range slices.Backward(headers) {
			if err := layer.WriteHeader(plain(h)); err != nil {
				return err
			}
		}
		_, err := io.Copy(layer, content)
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(layer.Close(), buffered.Flush())
}

// plain keeps of a header what an image can have.
func plain(h *tar.Header) *tar.Header {
	kept := &tar.Header{
		Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Size: h.Size, Mode: h.Mode, Uid: h.Uid, Gid: h.Gid, ModTime: h.ModTime,
		PAXRecords: map[string]string{},
	}
	for _, name := range []string{"SCHILY.xattr.trusted.overlay.opaque", "SCHILY.xattr.user.overlay.opaque"} {
		if h.PAXRecords[name] == "y" {
			kept.PAXRecords[name] = "y"
		}
	}
	return kept
}

func isSame(a, b *tar.Header) bool {
	return a != nil && a.Typeflag == b.Typeflag && a.Linkname == b.Linkname && a.Size == b.Size && a.Mode == b.Mode &&
		a.Uid == b.Uid && a.Gid == b.Gid && a.ModTime.Equal(b.ModTime) && len(a.PAXRecords) == len(b.PAXRecords)
}

func eachChange(ctx context.Context, box Sandbox, visit func(*tar.Header, io.Reader) error) error {
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		writer.CloseWithError(box.WriteChanges(ctx, writer))
	}()
	defer func() { <-written }()
	defer reader.Close()
	for archive := tar.NewReader(reader); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, io.LimitReader(reader, 1<<20)) // to hear of a late failure
			return err
		} else if err != nil {
			return fmt.Errorf("collect the step's files: %w", err)
		}
		header.Name = path.Clean("/" + header.Name)
		if err := visit(header, archive); err != nil {
			return err
		}
	}
}
