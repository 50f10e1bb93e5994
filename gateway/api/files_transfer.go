package api

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

var archiveTypes = map[link.Format]string{link.Tar: "application/x-tar", link.TarGz: "application/gzip", link.Zip: "application/zip"}

// A countedBody counts what is read of a request's body, for the audit log.
type countedBody struct {
	body  io.Reader
	moved *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.moved.Add(int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		err = web.Errorf(http.StatusBadRequest, "the upload was cut short, and nothing was changed: %v", err)
	}
	return n, err
}

// rawBody refuses the bodies that would be stored as something they are not.
func (c *sandboxCall) rawBody(w http.ResponseWriter) io.Reader {
	c.require(!strings.HasPrefix(c.Header.Get("Content-Type"), "multipart/form-data"), "send the bytes as the body (curl -T), not as a form")
	c.require(cmp.Or(c.Header.Get("Content-Encoding"), "identity") == "identity", "an upload can't have a Content-Encoding; send a tar.gz to files/archive")
	c.require(c.Header.Get("Content-Range") == "", "an upload is whole, so it can't have a Content-Range")
	return countedBody{web.TimedBody(w, c.Body), &c.moved}
}

// attachmentNamed is a Content-Disposition that is plain ASCII, whatever the name.
func attachmentNamed(name string) string {
	printable := strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) || r == '\\' || r == '/' {
			return '_'
		}
		return r
	}, fmt.Sprintf("%.255s", strings.ToValidUTF8(name, "_")))
	ascii := strings.Map(func(r rune) rune {
		if r > '~' || strings.ContainsRune(`"%;`, r) {
			return '_'
		}
		return r
	}, printable)
	return `attachment; filename="` + ascii + `"; filename*=UTF-8''` + strings.ReplaceAll(url.QueryEscape(printable), "+", "%20")
}

func downloadFile(w http.ResponseWriter, c *sandboxCall) error {
	name := c.text("path")
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	file, err := sandbox.Open(c.Context(), name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if strings.Contains(c.Header.Get("Range"), ",") {
		c.Header.Del("Range") // each range would cost a process, and be read after this handler's end
	}
	header := w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", attachmentNamed(path.Base(name)))
	header.Set("Cache-Control", "no-store")
	header.Set("ETag", fmt.Sprintf(`"%x-%x"`, file.Modified.UnixNano(), file.Size))
	// If reading fails, the body is short of its Content-Length, which clients report.
	http.ServeContent(web.CountedWriter(w, &c.moved), c.Request.Request, "", file.Modified, file)
	return nil
}

func uploadFile(w http.ResponseWriter, c *sandboxCall) error {
	name, body := c.text("path"), c.rawBody(w)
	c.require(!strings.HasSuffix(name, "/"), "path must name the file, not the folder for it")
	var mode *uint32
	if c.query.Has("mode") {
		bits, err := strconv.ParseUint(c.query.Get("mode"), 8, 9)
		c.require(err == nil, "mode must be octal, from 000 to 777, not %.40q", c.query.Get("mode"))
		mode = new(uint32(bits))
	}
	var metadata map[string]string
	if given := c.query.Get("metadata"); c.query.Has("metadata") {
		c.require(utf8.ValidString(given) && json.Unmarshal([]byte(given), &metadata) == nil, "metadata must be a JSON object of strings, not %.80q", given)
		err := remote.CheckMetadata(metadata)
		c.require(err == nil, "%v", err)
	}
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	entry, err := sandbox.UploadWithMetadata(c.Context(), name, body, mode, metadata)
	return writeFileEntry(w, http.StatusOK, entry, err)
}

func downloadArchive(w http.ResponseWriter, c *sandboxCall) error {
	format := cmp.Or(link.Format(c.query.Get("format")), link.TarGz)
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	archive, err := sandbox.Pack(c.Context(), c.query.Get("path"), format)
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }()
	// A failure within the first megabyte can still be told with its cause.
	content := bufio.NewReaderSize(archive, 1<<20)
	if _, err := content.Peek(content.Size()); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	w.Header().Set("Content-Type", archiveTypes[format])
	w.Header().Set("Content-Disposition", attachmentNamed(path.Base(string(archive.Folder.Path))+"."+string(format)))
	w.Header().Set("Cache-Control", "no-store")
	if c.Method == http.MethodHead {
		return nil
	}
	if _, err := content.WriteTo(web.CountedWriter(w, &c.moved)); err != nil {
		panic(http.ErrAbortHandler) // or the response would end as a whole one does
	}
	return nil
}

func uploadArchive(w http.ResponseWriter, c *sandboxCall) error {
	body := c.rawBody(w)
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	folder, count, err := sandbox.Unpack(c.Context(), c.query.Get("path"), body)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"path": string(folder.Path), "entries": count})
}
