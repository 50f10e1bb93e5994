package web

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	maxBodyBytes = 1 << 20
	bodyTimeout  = time.Minute
)

// WriteJSON answers with a value. It fails only if the value doesn't encode, and
// has then written nothing.
func WriteJSON(w http.ResponseWriter, status int, value any) error {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
	w.WriteHeader(status)
	_, _ = w.Write(body.Bytes()) // a client that has left can't be told
	return nil
}

// NoContent answers 204, unless err is set.
func NoContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// ReadBody reads a whole body of at most limit bytes, less any byte order mark.
func ReadBody(w http.ResponseWriter, r *Request, limit int64) ([]byte, error) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	_ = control.SetReadDeadline(time.Time{})
	if tooLarge := (*http.MaxBytesError)(nil); errors.As(err, &tooLarge) {
		return nil, Errorf(http.StatusRequestEntityTooLarge, "the request's body is over the limit of %d bytes", limit)
	} else if err != nil {
		return nil, Errorf(http.StatusBadRequest, "the request's body could not be read: %v", err)
	}
	return bytes.TrimPrefix(body, []byte("\uFEFF")), nil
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

// DecodeJSON decodes a body, with errors in the caller's terms.
func DecodeJSON(body []byte, into any, isStrict bool) error {
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	if isStrict {
		decoder.DisallowUnknownFields()
	}
	err := decoder.Decode(into)
	var wrongType *json.UnmarshalTypeError
	switch {
	case err == nil && len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0:
		return Errorf(http.StatusBadRequest, "the request's body has more after its JSON value, at byte %d", decoder.InputOffset())
	case err == nil:
		return nil
	case errors.As(err, &wrongType) && wrongType.Field == "":
		return Errorf(http.StatusBadRequest, "the request's body must be a JSON object, not %.40s", wrongType.Value)
	case errors.As(err, &wrongType):
		return Errorf(http.StatusBadRequest, "the field %.80q can't be this %.40s", wrongType.Field, wrongType.Value)
	}
	return Errorf(http.StatusBadRequest, "the request's body is not the JSON that this route takes: %.200s", strings.TrimPrefix(err.Error(), "json: "))
}
