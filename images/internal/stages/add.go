package stages

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/cellblock/cellblock/images/rootfs"
)

const maxWindowBytes = 128 << 20

var errXZ = errors.New("xz is not supported; COPY the file, and unpack it with RUN")

// decompress goes by the first bytes, and passes on what is not compressed.
func decompress(ctx context.Context, packed io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(rootfs.Interruptible(ctx, packed)) // any amount of it may unpack to nothing
	start, err := buffered.Peek(6)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		return nil, errXZ
	}
	return io.NopCloser(buffered), nil
}

// unpacked gives what a tar archive holds, and any other item as it is.
func (b *Build) unpacked(ctx context.Context, it item) (item, error) {
	open := func() (io.ReadCloser, error) {
		file, err := it.tree.Open(it.name)
		if err != nil {
			return nil, err
		}
		return decompress(ctx, file)
	}
	archive, err := open()
	if errors.Is(err, errXZ) {
		return it, fmt.Errorf("%s: %w", it.name[1:], err)
	} else if err == nil {
		_, err = tar.NewReader(rootfs.Interruptible(ctx, archive)).Next()
		_ = archive.Close()
	}
	if err != nil {
		return it, context.Cause(ctx) // which is nil for a file that is no archive
	}
	content := sha256.New()
	if err := it.tree.Hash(ctx, content, it.name); err != nil {
		return it, err
	}
	if archive, err = open(); err != nil {
		return it, err
	}
	defer archive.Close()
	tree, err := b.newTree()
	if err != nil {
		return it, err
	}
	if err := tree.Unpack(ctx, archive); err != nil {
		return it, fmt.Errorf("%s: %w", it.name[1:], err)
	}
	return item{tree: tree, name: "/", key: fmt.Sprintf("unpacked %x", content.Sum(nil)), keepsOwners: true}, nil
}

func (b *Build) singleFile(name string, content io.Reader) (item, error) {
	tree, err := b.newTree()
	if err != nil {
		return item{}, err
	}
	it := item{tree: tree, name: path.Clean("/" + name)}
	return it, tree.Write(it.name, content, rootfs.Attributes{Mode: 0o644})
}

func isRemote(source string) bool {
	return strings.Contains(source, "://") || strings.HasPrefix(source, "git@")
}

// download fetches a URL in every build, so that the steps after it are repeated only if it has changed.
func (b *Build) download(ctx context.Context, address, checksum string) (item, error) {
	parsed, err := url.Parse(address)
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || strings.HasSuffix(parsed.Path, ".git") {
		return item{}, errors.New("only files at http:// and https:// URLs are supported; clone a repository with RUN")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return item{}, err
	}
	request.Header.Set("Accept-Encoding", "identity") // or a .gz would be saved unpacked
	response, err := b.HTTP.Do(request)
	if err != nil {
		return item{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return item{}, fmt.Errorf("%s answered %d %s", parsed.Host, response.StatusCode, http.StatusText(response.StatusCode))
	}
	name := path.Base(path.Clean("/" + parsed.Path))
	if name == "/" {
		name = "download"
	}
	content := sha256.New()
	it, err := b.singleFile(name, io.TeeReader(response.Body, content))
	if it.key = fmt.Sprintf("sha256:%x", content.Sum(nil)); err == nil && checksum != "" && !strings.EqualFold(checksum, it.key) {
		err = fmt.Errorf("the file's checksum is %s", it.key)
	}
	return it, err
}
