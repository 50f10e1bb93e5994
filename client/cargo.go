package client

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
)

// A Cargo says which files go into a fresh sandbox, and how those that its code writes
// come back. Paths are beneath /workspace.
type Cargo struct {
	// Files are contents by path.
	Files map[string][]byte
	// Archive is a tar, tar.gz or zip of any size, which is streamed and unpacked.
	Archive io.Reader
	// Dir is the folder that the code starts in.
	Dir string
	// MaxBytes bounds the contents that come back together: 16 MiB by default, and none if it is negative.
	MaxBytes int64
	// OnPiece, if set, is given the contents as they come, and [FileChange.Content] stays
	// empty. Its error ends the call. Discard the pieces of a file that ends as Omitted.
	OnPiece func(FilePiece) error
}

// A FilePiece is a part of a file that comes back. Each file's come together and in order,
// and an empty file has one. The code chose the path, so write it with care.
type FilePiece struct {
	Path    string `json:"path"`
	Mode    string `json:"mode"`
	Offset  int64  `json:"offset"`
	Content []byte `json:"content"`
}

func (c Cargo) maxBytes() *int64 {
	if c.MaxBytes == 0 {
		return nil
	}
	return new(max(c.MaxBytes, 0))
}

// attach makes a request a form, if there are files to send after its body.
func (c Cargo) attach(r request) (request, error) {
	if len(c.Files) == 0 && c.Archive == nil {
		return r, nil
	}
	first, isRaw := r.body.(io.Reader)
	if !isRaw {
		encoded, err := json.Marshal(r.body)
		if err != nil {
			return r, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		first = bytes.NewReader(encoded)
	}
	// The writer makes only the frames, so that no content is copied.
	var frames bytes.Buffer
	var pieces []io.Reader
	form := multipart.NewWriter(&frames)
	add := func(content io.Reader, names map[string]string) {
		_, _ = form.CreatePart(textproto.MIMEHeader{"Content-Disposition": {mime.FormatMediaType("form-data", names)}}) // to memory
		pieces = append(pieces, bytes.NewReader(bytes.Clone(frames.Bytes())), content)
		frames.Reset()
	}
	add(first, map[string]string{"name": "request"})
	if c.Archive != nil {
		add(source{c.Archive}, map[string]string{"name": "archive"})
	}
	for _, path := range slices.Sorted(maps.Keys(c.Files)) {
		add(bytes.NewReader(c.Files[path]), map[string]string{"name": "file", "filename": path})
	}
	err := form.Close()
	r.body, r.contentType = io.MultiReader(append(pieces, &frames)...), form.FormDataContentType()
	return r, err
}

// receive makes a stream take the pieces of files. The function that it returns puts
// them in the result's list.
func (c Cargo) receive(stream *eventStream) (fill func([]FileChange)) {
	others, contents, room := stream.handle, map[string][]byte{}, maxAnswerBytes
	stream.handle = func(name string, data []byte) error {
		if name != "file" {
			return others(name, data)
		}
		piece, err := decode[FilePiece](data)
		if err != nil {
			return err
		} else if c.OnPiece != nil {
			return c.OnPiece(*piece)
		} else if room -= len(data); room < 0 {
			return errTooLarge
		}
		if contents[piece.Path] == nil {
			contents[piece.Path] = []byte{}
		}
		contents[piece.Path] = append(contents[piece.Path], piece.Content...)
		return nil
	}
	return func(files []FileChange) {
		for i, file := range files {
			if file.Omitted == "" {
				files[i].Content = contents[file.Path]
			}
		}
	}
}
