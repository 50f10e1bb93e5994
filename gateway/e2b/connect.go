package e2b

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"mime"
	"net/http"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

// The SDKs call files and commands by the Connect protocol, in its JSON form. A
// unary call is plain JSON; in a stream, each message has flags and a length before it.
const (
	streamType      = "application/connect+json"
	prefixBytes     = 5
	endOfStream     = 2
	maxMessageBytes = 2 << 20
)

type object = map[string]any

// unary adds a call, which holds the session awake.
func unary[Request any](f *face, name string, handler func(*call, *remote.Client, Request) (object, error)) {
	f.inside("POST /"+name, writeUnaryError, func(w http.ResponseWriter, c *call) error {
		var request Request
		body, err := readMessage(w, c, "application/json")
		if err == nil {
			err = web.DecodeJSON(body, &request, false)
		}
		if err != nil {
			return err
		}
		client, release, err := c.remote()
		if err != nil {
			return err
		}
		defer release()
		reply, err := handler(c, client, request)
		if err != nil {
			return err
		}
		return web.WriteJSON(w, http.StatusOK, reply)
	})
}

// streaming adds a call with one request and many replies, which holds the session awake.
func streaming[Request any](f *face, name string, handler func(*call, *remote.Client, Request, *stream) error) {
	f.inside("POST /"+name, writeStreamError, func(w http.ResponseWriter, c *call) error {
		body, err := readMessage(w, c, streamType)
		if err != nil {
			return err
		}
		if len(body) < prefixBytes || body[0] != 0 || int(binary.BigEndian.Uint32(body[1:])) != len(body)-prefixBytes {
			return web.Errorf(http.StatusBadRequest, "the body must be one uncompressed Connect message")
		}
		var request Request
		if err := web.DecodeJSON(body[prefixBytes:], &request, false); err != nil {
			return err
		}
		client, release, err := c.remote()
		if err != nil {
			return err
		}
		defer release()
		out := openStream(w, streamType)
		if err := handler(c, client, request, out); err != nil {
			return err
		}
		_, _ = out.Write(envelope(endOfStream, object{})) // the client may have left
		return nil
	})
}

func readMessage(w http.ResponseWriter, c *call, contentType string) ([]byte, error) {
	if given, _, _ := mime.ParseMediaType(c.Header.Get("Content-Type")); given != contentType {
		return nil, web.Errorf(http.StatusUnsupportedMediaType, "this call takes %s, not %.80q", contentType, given)
	}
	return web.ReadBody(w, c.Request, maxMessageBytes)
}

func envelope(flags byte, message object) []byte {
	data, _ := json.Marshal(message) // its callers give only plain values
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(data))), data...)
}

var codeOfStatus = map[int]string{
	http.StatusBadRequest: "invalid_argument", http.StatusRequestEntityTooLarge: "invalid_argument",
	http.StatusUnsupportedMediaType: "invalid_argument", http.StatusForbidden: "permission_denied",
	http.StatusNotFound: "not_found", http.StatusConflict: "failed_precondition",
	http.StatusTooManyRequests: "resource_exhausted", http.StatusInsufficientStorage: "failed_precondition",
	http.StatusNotImplemented: "unimplemented", http.StatusBadGateway: "unavailable",
	http.StatusServiceUnavailable: "aborted", http.StatusGatewayTimeout: "deadline_exceeded",
}

func connectError(err error) object {
	code := cmp.Or(codeOfStatus[statusOf(err)], "internal")
	if remote.CauseOf(err) == link.CauseExists {
		code = "already_exists"
	}
	return object{"code": code, "message": err.Error()}
}

func writeUnaryError(w http.ResponseWriter, err error) {
	_ = web.WriteJSON(w, statusOf(err), connectError(err)) // strings always encode
}

// writeStreamError ends a stream, begun or not. Its status is 200 either way.
func writeStreamError(w http.ResponseWriter, err error) {
	_, _ = openStream(w, streamType).Write(envelope(endOfStream, object{"error": connectError(err)})) // the client may have left
}
