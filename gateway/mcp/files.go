package mcp

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
	"github.com/cellblock/cellblock/internal/textfile"
)

const (
	pieceBytes = maxTextBytes - 500
	maxListed  = 200
)

type writeArguments struct {
	Path    string `json:"path" jsonschema:"Absolute, or beneath the working directory."`
	Content string `json:"content" jsonschema:"The file's text."`
	Base64  bool   `json:"base64,omitempty" jsonschema:"The content is Base64, for a binary file."`
	Target
}

type readArguments struct {
	Path   string `json:"path" jsonschema:"Absolute, or beneath the working directory, which is '.'."`
	Line   int    `json:"line,omitempty" jsonschema:"Read numbered lines from this one; the first is 1."`
	Lines  int    `json:"lines,omitempty" jsonschema:"How many lines; as many as fit by default."`
	Offset int64  `json:"offset,omitempty" jsonschema:"Without lines: the byte to go on from, as the last piece gave it."`
	Target
}

func writeFile(ctx context.Context, session *client.Session, a writeArguments) (*reply, error) {
	content, err := []byte(a.Content), error(nil)
	if a.Base64 {
		text := content[:0]
		for word := range strings.FieldsSeq(a.Content) {
			text = append(text, word...)
		}
		if content, err = base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(text, "=")); err != nil {
			return nil, fmt.Errorf("the content is not Base64: %w", err)
		}
	}
	file, err := session.Upload(ctx, a.Path, bytes.NewReader(content), nil)
	if err != nil {
		return nil, err
	}
	return new(reply).addLine(fmt.Sprintf("Wrote %s (%s).", file.Path, render.Bytes(file.Size))), nil
}

func readFile(ctx context.Context, session *client.Session, a readArguments) (*reply, error) {
	file, err := session.Stat(ctx, a.Path)
	switch {
	case err != nil:
		return nil, err
	case file.IsDir():
		return listFolder(ctx, session, a.Path)
	case min(a.Offset, int64(a.Line), int64(a.Lines)) < 0:
		return nil, errors.New("line, lines and offset can't be negative")
	case a.Offset > 0 && max(a.Line, a.Lines) > 0:
		return nil, errors.New("give offset, which counts bytes, or else line and lines")
	}
	download, err := session.Download(ctx, a.Path)
	if err != nil {
		return nil, err
	}
	defer download.Close()
	// Text is read as UTF-8, or as what its byte order mark says.
	var start bytes.Buffer
	if _, err := io.CopyN(&start, download, 512); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	kind, content := http.DetectContentType(start.Bytes()), io.MultiReader(&start, download)
	switch {
	case isImage(kind):
		image, err := io.ReadAll(io.LimitReader(content, maxImageBytes+1))
		return new(reply).addImage(image), err
	case !strings.HasPrefix(kind, "text/") && bytes.IndexByte(start.Bytes(), 0) >= 0, kind == "application/pdf":
		return nil, fmt.Errorf("%s is not text or an image (%s, %s); read it with run_code", file.Path, kind, render.Bytes(file.Size))
	case max(a.Line, a.Lines) > 0:
		return readLines(textfile.NewReader(content), max(a.Line, 1), a.Lines)
	}
	return readPiece(textfile.NewReader(content), a.Offset)
}

func readPiece(text io.Reader, offset int64) (*reply, error) {
	if _, err := io.CopyN(io.Discard, text, offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	piece, err := io.ReadAll(io.LimitReader(text, pieceBytes+1))
	if err != nil || len(piece) <= pieceBytes {
		return new(reply).addLine(string(piece)), err
	}
	end := bytes.LastIndexByte(piece, '\n') + 1
	if end < pieceBytes/2 {
		for end = pieceBytes; !utf8.RuneStart(piece[end]); end-- {
		}
	}
	return new(reply).addLine(string(piece[:end])).addLine(fmt.Sprintf("[The file goes on: read it with offset %d.]", offset+int64(end))), nil
}

func listFolder(ctx context.Context, session *client.Session, path string) (*reply, error) {
	listing, err := session.ListFiles(ctx, path, &client.ListFilesOptions{Limit: maxListed})
	if err != nil {
		return nil, err
	}
	answer := new(reply).addLine(listing.Path + " holds:")
	for _, entry := range listing.Entries {
		if name := render.Line(entry.Name, 255); entry.IsDir() {
			answer.addLine(name + "/")
		} else {
			answer.addLine(fmt.Sprintf("%s (%s)", name, render.Bytes(entry.Size)))
		}
	}
	if listing.Truncated {
		answer.addLine(fmt.Sprintf("[Only the first %d are listed.]", maxListed))
	}
	return answer, nil
}
