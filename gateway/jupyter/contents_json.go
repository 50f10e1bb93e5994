package jupyter

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/json/jsontext"
	"io"
	"net/http"
	"unicode/utf8"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/textfile"
)

const (
	maxSavedBytes = maxContentBytes*4/3 + 2<<20
	textStepBytes = 8 << 10
)

type savedFile struct {
	Type   string `json:"type"`
	Format string `json:"format"`
	Chunk  *int   `json:"chunk"`
	// Content is a part of the request's body, and never decoded into values.
	Content json.RawMessage `json:"-"`
	// restore puts back the NaNs that a Python client sent, and that nbformat would save.
	restore func([]byte) []byte
}

func readSavedFile(w http.ResponseWriter, r *web.Request) (body savedFile, err error) {
	raw, err := web.ReadBody(w, r, maxSavedBytes)
	if err != nil || len(bytes.TrimSpace(raw)) == 0 {
		return body, err
	}
	raw, body.restore = rawjson.QuoteNonFinite(raw)
	if err := json.Unmarshal(raw, &body); err != nil {
		return body, web.ExplainJSON(err)
	}
	body.Content = rawjson.Field(raw, "content")
	return body, nil
}

func (body savedFile) decode(ctx context.Context) ([]byte, error) {
	if body.Format == "json" || (body.Type == "notebook" && body.Format == "") {
		file, err := rawjson.Indent(body.Content, " ")
		if (body.Type == "notebook" && body.Content.Kind() != '{') || err != nil {
			return nil, web.Errorf(http.StatusBadRequest, "a notebook's content must be a JSON object")
		}
		if err := budget.Of(ctx).Take(file.Size - int64(len(body.Content))); err != nil {
			return nil, err
		}
		return body.restore(file.Bytes()), nil
	}
	if (body.Format != "text" && body.Format != "base64") || body.Content.Kind() != '"' {
		return nil, web.Errorf(http.StatusBadRequest, "a file's content must be a string, and its format text or base64")
	}
	text := rawjson.AppendText(nil, body.Content)
	if body.Format == "text" {
		return text, nil
	}
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return nil, web.Errorf(http.StatusBadRequest, "the content is not base64: %v", err)
	}
	return data, nil
}

// fit chooses the model's format for a file's bytes, and gives those to send.
func (model *contentsModel) fit(data []byte, format string) ([]byte, error) {
	switch {
	case model.Type == "notebook":
		data = rawjson.Finite(bytes.TrimSpace(textfile.Decode(data)))
		if len(data) == 0 {
			data = []byte(emptyNotebook)
		}
		if data[0] != '{' || !json.Valid(data) || !utf8.Valid(data) {
			return nil, web.Errorf(http.StatusBadRequest, "%.300q is not a notebook, since it is not a JSON object in UTF-8", model.Path)
		}
		model.Format = new("json")
	case format != "base64" && utf8.Valid(data):
		model.Format, model.Mimetype = new("text"), cmp.Or(model.Mimetype, new("text/plain"))
	case format == "text":
		return nil, web.Errorf(http.StatusBadRequest, "%.300q is not UTF-8 encoded", model.Path)
	default:
		model.Format, model.Mimetype = new("base64"), cmp.Or(model.Mimetype, new("application/octet-stream"))
	}
	return data, nil
}

// write encodes the content as it goes, since escapes can make it six times as long.
func (model *contentsModel) write(out io.Writer, content []byte) error {
	err := web.EncodeJSON(model, func(encoded []byte) error {
		others := rawjson.Set(encoded, "content", nil)
		_, err := out.Write(append(others[:len(others)-1], `,"content":`...))
		return err
	})
	if err != nil {
		return err
	}
	switch *model.Format {
	case "json":
		err = rawjson.Compact(out, content)
	case "text":
		err = inQuotes(out, func() error { return writeEscaped(out, content) })
	default:
		err = inQuotes(out, func() error {
			encoder := base64.NewEncoder(base64.StdEncoding, out)
			_, err := encoder.Write(content)
			return cmp.Or(err, encoder.Close())
		})
	}
	if err == nil {
		_, err = io.WriteString(out, "}\n")
	}
	return err
}

func inQuotes(out io.Writer, write func() error) error {
	_, opening := io.WriteString(out, `"`)
	inside := write()
	_, closing := io.WriteString(out, `"`)
	return cmp.Or(opening, inside, closing)
}

// writeEscaped writes valid UTF-8 as the inside of a JSON string.
func writeEscaped(out io.Writer, text []byte) (err error) {
	var quoted []byte
	for len(text) > 0 && err == nil {
		end := min(len(text), textStepBytes)
		for end < len(text) && !utf8.RuneStart(text[end]) {
			end++
		}
		if quoted, err = jsontext.AppendQuote(quoted[:0], text[:end]); err == nil {
			_, err = out.Write(quoted[1 : len(quoted)-1])
		}
		text = text[end:]
	}
	return err
}
