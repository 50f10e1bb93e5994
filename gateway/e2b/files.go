package e2b

import (
	"cmp"
	"compress/gzip"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const maxUploadFiles = 10_000

var errNoPath = web.Errorf(http.StatusBadRequest, "a path is needed")

// formEscapes undoes what a form does to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

func download(w http.ResponseWriter, c *call) error {
	name := c.URL.Query().Get("path")
	if name == "" {
		return errNoPath
	}
	client, release, err := c.remote()
	if err != nil {
		return err
	}
	defer release()
	event := audit.Event{Type: audit.File, Action: "download", Path: name}
	file, err := client.Open(c.Context(), name)
	if err != nil {
		c.record(event, err)
		return err
	}
	defer func() { _ = file.Close() }()
	w.Header().Set("Content-Length", strconv.FormatInt(file.Size, 10))
	w.Header().Set("Content-Disposition", "attachment")
	// If this fails, the body is short of its Content-Length, which clients report.
	event.Bytes, err = io.Copy(openStream(w, "application/octet-stream"), file)
	c.record(event, err)
	return nil
}

func upload(w http.ResponseWriter, c *call) error {
	body := web.TimedBody(w, c.Body)
	switch encoding := c.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return badUpload(err)
		}
		body = unzipped
	default:
		return web.Errorf(http.StatusBadRequest, "an upload is plain or gzip, not %.40q", encoding)
	}
	metadata := fileMetadata(c.Header)
	if err := remote.CheckMetadata(metadata); err != nil {
		return err
	}
	client, release, err := c.remote()
	if err != nil {
		return err
	}
	defer release()
	written := []object{}
	err = eachUpload(c, body, func(name string, content io.Reader) error {
		if name == "" || strings.HasSuffix(name, "/") {
			return web.Errorf(http.StatusBadRequest, "an upload needs the path of its file, not %.200q", name)
		} else if len(written) > 0 && c.Header.Get(onePathHeader) != "" {
			return web.Errorf(http.StatusBadRequest, "this URL is signed for one file, which was written")
		} else if len(written) == maxUploadFiles {
			return web.Errorf(http.StatusBadRequest, "one request can bring at most %d files; those were written", maxUploadFiles)
		}
		unread := &onceReader{Reader: uploadReader{content}}
		entry, err := anywhere(c, client, func(client *remote.Client) (link.Entry, error) {
			if unread.isBegun {
				return link.Entry{}, web.Errorf(http.StatusForbidden, "%.200q: permission denied", name)
			}
			return client.UploadWithMetadata(c.Context(), name, unread, nil, metadata)
		})
		c.record(audit.Event{Type: audit.File, Action: "upload", Path: name, Bytes: entry.Size}, err)
		file := object{"name": path.Base(string(entry.Path)), "type": "file", "path": string(entry.Path)}
		if len(metadata) > 0 {
			file["metadata"] = metadata
		}
		written = append(written, file)
		return err
	})
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, written)
}

// A onceReader knows that it is too late to start over.
type onceReader struct {
	io.Reader
	isBegun bool
}

func (r *onceReader) Read(p []byte) (int, error) {
	r.isBegun = true
	return r.Reader.Read(p)
}

// fileMetadata gives its keys in lower case, as a header's name has no case of its own.
func fileMetadata(header http.Header) map[string]string {
	metadata := map[string]string{}
	for name, values := range header {
		if key, isMetadata := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); isMetadata {
			metadata[key] = strings.Join(values, ", ")
		}
	}
	return metadata
}

// eachUpload finds the files in a body, which is a form or else one file's bytes.
func eachUpload(c *call, body io.Reader, write func(name string, content io.Reader) error) error {
	name := c.URL.Query().Get("path")
	mediaType, parameters, _ := mime.ParseMediaType(c.Header.Get("Content-Type"))
	if mediaType != "multipart/form-data" {
		return write(name, body)
	}
	for form := multipart.NewReader(body, parameters["boundary"]); ; name = "" {
		part, err := form.NextRawPart()
		if err == io.EOF { // a form that is cut short gives a wrapped one
			return nil
		} else if err != nil {
			return badUpload(err)
		}
		// Part.FileName would drop the folders.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err := write(cmp.Or(name, formEscapes.Replace(disposition["filename"])), part); err != nil {
			return err
		}
	}
}

func ownerName(id uint32, inImage string) string {
	return cmp.Or(map[uint32]string{0: "root", 1000: userName}[id], inImage, strconv.Itoa(int(id)))
}

// absoluteTarget goes by a link's text if it dangles, or its guest is too old to resolve it.
func absoluteTarget(entry link.Entry) string {
	target := string(cmp.Or(entry.Resolved, entry.Target))
	if path.IsAbs(target) {
		return target
	}
	return path.Join(path.Dir(string(entry.Path)), target)
}

func describeEntry(entry link.Entry) object {
	mode, kind := fs.FileMode(entry.Mode).Perm(), "FILE_TYPE_FILE"
	// As in E2B, a link has the type of what it leads to, if that exists.
	switch cmp.Or(entry.TargetType, entry.Type) {
	case link.TypeDirectory:
		mode, kind = mode|fs.ModeDir, "FILE_TYPE_DIRECTORY"
	case link.TypeSymlink:
		mode, kind = mode|fs.ModeSymlink, "FILE_TYPE_SYMLINK"
	}
	described := object{
		"name": path.Base(string(entry.Path)), "path": string(entry.Path), "type": kind, "size": strconv.FormatInt(entry.Size, 10),
		"mode": mode.Perm(), "permissions": mode.String(), "owner": ownerName(entry.UID, entry.Owner), "group": ownerName(entry.GID, entry.Group),
	}
	if modified := entry.Modified.UTC(); modified.Year() >= 1 && modified.Year() <= 9999 {
		described["modifiedTime"] = modified
	}
	if entry.Target != "" {
		described["symlinkTarget"], described["isSymlink"] = absoluteTarget(entry), true
	}
	if len(entry.Metadata) > 0 {
		described["metadata"] = entry.Metadata
	}
	return described
}

type pathRequest struct {
	Path  string `json:"path"`
	Depth int    `json:"depth"`
}

func statFile(c *call, client *remote.Client, r pathRequest) (object, error) {
	entry, err := client.Stat(c.Context(), r.Path)
	return object{"entry": describeEntry(entry)}, err
}

func listFolder(c *call, client *remote.Client, r pathRequest) (object, error) {
	listing, err := client.List(c.Context(), r.Path, max(r.Depth, 1), remote.MaxEntries)
	if err == nil && listing.Truncated { // the reply has no way to say so
		err = web.Errorf(http.StatusBadRequest, "%.200q is too large to list (at most %d entries); lower the depth, or run find", r.Path, remote.MaxEntries)
	}
	entries := make([]object, len(listing.Entries))
	for i, entry := range listing.Entries {
		entries[i] = describeEntry(entry)
	}
	return object{"entries": entries}, err
}

func makeFolder(c *call, client *remote.Client, r pathRequest) (object, error) {
	var isNew bool
	entry, err := anywhere(c, client, func(client *remote.Client) (entry link.Entry, err error) {
		entry, isNew, err = client.Mkdir(c.Context(), r.Path)
		return entry, err
	})
	switch {
	case remote.CauseOf(err) == link.CauseExists: // by a file, which the SDKs must not take for the folder
		err = web.Errorf(http.StatusBadRequest, "%v", err)
	case err == nil && !isNew:
		err = &remote.Error{Cause: link.CauseExists, Text: "the folder exists"}
	}
	return object{"entry": describeEntry(entry)}, err
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func moveFile(c *call, client *remote.Client, r moveRequest) (object, error) {
	if r.Source == "" || r.Destination == "" {
		return nil, errNoPath
	}
	entry, err := anywhere(c, client, func(client *remote.Client) (link.Entry, error) {
		return client.Move(c.Context(), r.Source, r.Destination, true)
	})
	c.record(audit.Event{Type: audit.File, Action: "move", Path: r.Source, Detail: r.Destination}, err)
	return object{"entry": describeEntry(entry)}, err
}

func removeFile(c *call, client *remote.Client, r pathRequest) (object, error) {
	if r.Path == "" { // it would mean the working directory
		return nil, errNoPath
	}
	_, err := anywhere(c, client, func(client *remote.Client) (any, error) { return nil, client.Remove(c.Context(), r.Path, true) })
	c.record(audit.Event{Type: audit.File, Action: "remove", Path: r.Path}, err)
	if remote.CauseOf(err) == link.CauseNotFound {
		err = nil
	}
	return object{}, err
}
