package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"time"
)

// A FileInfo describes a file in a session. Methods take a path that is absolute,
// or beneath the session's working directory, or beneath its home if it begins "~/".
type FileInfo struct {
	Name string `json:"name"`
	Path string `json:"path"`
	// EncodedPath is the path percent-encoded, and is set only if it is not UTF-8.
	EncodedPath string `json:"encoded_path,omitempty"`
	// Type is "file", "directory", "symlink" or "other".
	Type string `json:"type"`
	Size int64  `json:"size"`
	// Mode is in octal, as "0644".
	Mode     string    `json:"mode"`
	Modified time.Time `json:"modified"`
	// Target is a link's, and so is TargetType unless the link dangles.
	Target     string `json:"target,omitempty"`
	TargetType string `json:"target_type,omitempty"`
	// Metadata is what the file was uploaded with, or was given by code since.
	Metadata map[string]string `json:"metadata,omitempty"`
}

// IsDir reports whether the file is a folder, or a link to one.
func (f FileInfo) IsDir() bool { return f.Type == "directory" || f.TargetType == "directory" }

// UploadOptions say how to store a file.
type UploadOptions struct {
	// Mode gives the permissions. By default a file that is replaced keeps its own.
	Mode fs.FileMode
	// Metadata stays with the file until the next upload replaces it. It has at most 4 KiB.
	Metadata map[string]string
}

// Upload streams content to a file, making its parents. The file is whole or absent.
func (s *Session) Upload(ctx context.Context, path string, content io.Reader, o *UploadOptions) (*FileInfo, error) {
	query := queryOf("path", path)
	if mode := orZero(o).Mode.Perm(); mode != 0 {
		query.Set("mode", fmt.Sprintf("%04o", uint32(mode)))
	}
	if metadata := orZero(o).Metadata; len(metadata) > 0 {
		encoded, _ := json.Marshal(metadata) // strings always encode
		query.Set("metadata", string(encoded))
	}
	return fetch[FileInfo](ctx, s.client, s.call(http.MethodPut, "/files", query, source{content}))
}

// Download streams a file. Close the reader. A download that is cut short ends in an error.
func (s *Session) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.client.download(ctx, s.get("/files", queryOf("path", path)))
}

func (c *Client) download(ctx context.Context, r request) (io.ReadCloser, error) {
	response, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// Stat describes a file, without following a link.
func (s *Session) Stat(ctx context.Context, path string) (*FileInfo, error) {
	return fetch[FileInfo](ctx, s.client, s.get("/files/stat", queryOf("path", path)))
}

// ListFilesOptions bound a listing.
type ListFilesOptions struct {
	// Depth is 1 by default, and Limit is 10,000.
	Depth, Limit int
}

// A Listing is a folder's contents, by name.
type Listing struct {
	Path      string     `json:"path"`
	Entries   []FileInfo `json:"entries"`
	Truncated bool       `json:"truncated"`
}

// ListFiles lists a folder; "" is the working directory.
func (s *Session) ListFiles(ctx context.Context, path string, o *ListFilesOptions) (*Listing, error) {
	return fetch[Listing](ctx, s.client, s.get("/files/list", queryOf("path", path, "depth", orZero(o).Depth, "limit", orZero(o).Limit)))
}

// MkdirAll makes a folder and its parents.
func (s *Session) MkdirAll(ctx context.Context, path string) error {
	return s.client.send(ctx, s.call(http.MethodPost, "/files/mkdir", queryOf("path", path), nil))
}

// MoveOptions say how to move a file.
type MoveOptions struct {
	Overwrite bool
}

// Move gives a file or folder a new path.
func (s *Session) Move(ctx context.Context, path, to string, o *MoveOptions) error {
	return s.client.send(ctx, s.call(http.MethodPost, "/files/move", queryOf("path", path, "to", to, "overwrite", orZero(o).Overwrite), nil))
}

// Remove deletes a file, a link or an empty folder.
func (s *Session) Remove(ctx context.Context, path string) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "/files", queryOf("path", path), nil))
}

// RemoveAll deletes a path and all beneath it.
func (s *Session) RemoveAll(ctx context.Context, path string) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "/files", queryOf("path", path, "recursive", true), nil))
}

// UploadArchive unpacks a tar, tar.gz or zip into a folder. A damaged one changes nothing.
func (s *Session) UploadArchive(ctx context.Context, path string, archive io.Reader) error {
	return s.client.send(ctx, s.call(http.MethodPut, "/files/archive", queryOf("path", path), source{archive}))
}

// DownloadArchive streams a folder's contents as "tar", "tar.gz" or "zip". Close
// the reader. The session's code chose the names and links, so unpack with care.
func (s *Session) DownloadArchive(ctx context.Context, path, format string) (io.ReadCloser, error) {
	return s.client.download(ctx, s.get("/files/archive", queryOf("path", path, "format", format)))
}
