package remote

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/cellblock/cellblock/sandbox/link"
)

// The bounds of one survey.
const (
	maxSurveyDepth = 64
	maxSurveyLists = 100
	maxSurveyBytes = 32 << 20
	// entryBytes is about what an entry takes beside its paths.
	entryBytes = 128
)

// maxNameBytes of names, in base64, fit in one request.
const maxNameBytes = 512 << 10

// A Survey is what is beneath a folder, by absolute path. Of the folders it has only
// those that it was told not to enter.
type Survey struct {
	Entries map[string]link.Entry
	// IsPartial says that there is more.
	IsPartial bool
}

// Survey lists all levels of a folder, but for what is in the folders whose names avoid picks.
func (c *Client) Survey(ctx context.Context, root string, avoid func(name string) bool) (Survey, error) {
	s, room, lists := Survey{Entries: map[string]link.Entry{}}, maxSurveyBytes, 0
	for folders := []string{root}; len(folders) > 0; folders = folders[1:] {
		if lists++; lists > maxSurveyLists || room < 0 {
			s.IsPartial = true
			break
		}
		listing, err := c.List(ctx, folders[0], maxSurveyDepth, MaxEntries)
		isCrowded := listing.Truncated
		if isCrowded { // so that one large folder doesn't hide those after it
			listing, err = c.List(ctx, folders[0], 1, MaxEntries)
		}
		if err != nil && folders[0] == root {
			return s, err
		}
		s.IsPartial = s.IsPartial || listing.Truncated || err != nil
		avoided := ""
		for _, entry := range listing.Entries {
			name := string(entry.Path)
			inner, isInside := strings.CutPrefix(name, folders[0]+"/")
			switch isFolder := entry.Type == link.TypeDirectory; {
			case !isInside || name != path.Clean(name) || len(name) > maxPathBytes:
				s.IsPartial = true
			case avoided != "" && strings.HasPrefix(name, avoided):
			case isFolder && !avoid(path.Base(name)):
				room -= len(name) + entryBytes
				if isCrowded || strings.Count(inner, "/")+1 == maxSurveyDepth {
					folders = append(folders, name)
				} else if entry.Mode&0o500 != 0o500 { // it can't be read
					s.IsPartial = true
				}
			default:
				if isFolder {
					avoided = name + "/"
				}
				s.Entries[name] = entry
				room -= len(name) + len(entry.Target) + entryBytes
			}
		}
	}
	return s, nil
}

// ReadFiles gives take each of the regular files that have these absolute paths beneath
// root, with one process for many. It passes over those that can't be read. The sandbox
// chooses each size, and one that take reads must be bounded.
func (c *Client) ReadFiles(ctx context.Context, root string, paths []string, take func(path string, size int64, content io.Reader) error) error {
	for len(paths) > 0 {
		request, wanted := link.FileRequest{Action: link.FilePack, Path: link.Path(root), Format: link.Tar}, map[string]bool{}
		for size := 0; len(paths) > 0 && size < maxNameBytes; paths = paths[1:] {
			name := strings.TrimPrefix(paths[0], root+"/")
			request.Only, wanted[name], size = append(request.Only, link.Path(name)), true, size+len(name)+8
		}
		s, _, err := c.begin(ctx, request)
		if err != nil {
			return err
		}
		packed := &Archive{stream: s, body: link.NewBodyReader(s)}
		for archive := tar.NewReader(packed); err == nil && len(wanted) > 0; {
			var header *tar.Header
			// A guest from before Only sends all that the folder has.
			if header, err = archive.Next(); err == nil && header.Typeflag == tar.TypeReg && wanted[header.Name] {
				delete(wanted, header.Name)
				err = take(root+"/"+header.Name, header.Size, archive)
			}
		}
		if _ = packed.Close(); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}
