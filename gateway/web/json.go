package web

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/internal/rawjson"
)

const (
	maxBodyBytes = 1 << 20
	// maxValues bounds what a body becomes as maps and slices.
	maxValues = 100_000
)

// WriteJSON answers with a value. It fails if the value doesn't encode, or as WriteBytes
// does, and has then written nothing.
func WriteJSON(w http.ResponseWriter, status int, value any) error {
	return EncodeJSON(value, func(body []byte) error { return WriteBytes(w, status, "application/json", body) })
}

// EncodeJSON lends a value's JSON, with a final newline, to use. That spares a copy.
func EncodeJSON(value any, use func([]byte) error) error {
	encoder := json.NewEncoder(writerFunc(use)) // it writes a value in one piece
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// NoContent answers 204, unless err is set.
func NoContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// ReadJSON decodes a small body, whatever its Content-Type, and refuses fields
// that into lacks. An empty body leaves into as it is.
func ReadJSON(w http.ResponseWriter, r *Request, into any) error {
	body, err := ReadBody(w, r, maxBodyBytes)
	if err != nil {
		return err
	}
	return DecodeJSON(body, into, true)
}

// ReadLenientJSON is ReadJSON for other projects' protocols: it skips unknown fields.
func ReadLenientJSON(w http.ResponseWriter, r *Request, into any) error {
	body, err := ReadBody(w, r, maxBodyBytes)
	if err != nil {
		return err
	}
	return DecodeJSON(body, into, false)
}

// CheckJSON refuses a body that would take far more memory than its size once decoded.
// Other faults are left to the decoder.
func CheckJSON(body []byte) error {
	if len(body) <= rawjson.MaxDepth {
		return nil
	}
	switch _, err := rawjson.Check(body, maxValues); {
	case errors.Is(err, rawjson.ErrTooDeep):
		return Errorf(http.StatusBadRequest, "the request's body %v", err)
	case errors.Is(err, rawjson.ErrTooMany):
		return Errorf(http.StatusRequestEntityTooLarge, "the request's body has over %d JSON names and values", maxValues)
	}
	return nil
}

// DecodeJSON decodes a body, with errors in the caller's terms.
func DecodeJSON(body []byte, into any, isStrict bool) error {
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	if err := CheckJSON(body); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	if isStrict {
		decoder.DisallowUnknownFields()
	}
	err := decoder.Decode(into)
	if err != nil {
		return ExplainJSON(err)
	} else if len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
		return Errorf(http.StatusBadRequest, "the request's body has more after its JSON value, at byte %d", decoder.InputOffset())
	}
	return nil
}

// ExplainJSON puts a decoder's failure in the caller's terms.
func ExplainJSON(err error) error {
	var wrongType *json.UnmarshalTypeError
	switch {
	case errors.As(err, &wrongType) && wrongType.Field == "":
		return Errorf(http.StatusBadRequest, "the request's body must be a JSON object, not %.40s", wrongType.Value)
	case errors.As(err, &wrongType):
		return Errorf(http.StatusBadRequest, "the field %.80q can't be this %.40s", wrongType.Field, wrongType.Value)
	}
	return Errorf(http.StatusBadRequest, "the request's body is not the JSON that this route takes: %.200s", strings.TrimPrefix(err.Error(), "json: "))
}
