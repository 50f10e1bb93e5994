package web

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/textfile"
)

const (
	// streamBytes is what a streamed answer counts for: its buffers, and a page from the store.
	streamBytes = 1 << 20
	// maxDiscardBytes is past the largest body that is read whole.
	maxDiscardBytes = 256 << 20
)

// ReadBody reads a whole body of at most limit bytes, as textfile.Decode gives it. It is
// counted in the budget until the request ends.
func ReadBody(w http.ResponseWriter, r *Request, limit int64) ([]byte, error) {
	body, err := readWhole(w.(*response), r, limit)
	switch {
	case err == nil:
		return textfile.Decode(body), nil
	case errors.Is(err, budget.ErrTooLarge):
		LeaveBody(w)
		return nil, Errorf(http.StatusRequestEntityTooLarge, "the request's body is over the limit of %d bytes", limit)
	case errors.Is(err, budget.ErrFull):
		LeaveBody(w)
		return nil, err
	case errors.Is(err, budget.ErrStalled):
		return nil, err
	}
	return nil, Errorf(http.StatusBadRequest, "the request's body could not be read: %v", err)
}

func readWhole(w *response, r *Request, limit int64) ([]byte, error) {
	switch {
	case r.ContentLength > limit:
		return nil, budget.ErrTooLarge
	case r.ContentLength >= 0:
		return w.hold.Read(r.Body, w.SetReadDeadline, r.ContentLength)
	}
	start, isWhole, err := budget.ReadStart(TimedBody(w, r.Body))
	if isWhole || err != nil {
		return start, err
	}
	return w.hold.ReadRest(r.Body, w.SetReadDeadline, start, limit)
}

// LeaveBody has the rest of a refused body read and dropped after the answer. Many clients
// read nothing until they have sent all, and would see only a broken connection.
func LeaveBody(w http.ResponseWriter) {
	if http.NewResponseController(w).EnableFullDuplex() == nil {
		w.Header().Set("Connection", "close")
		w.(*response).hasUnreadBody = true
	}
}

func discardBody(w http.ResponseWriter, r *http.Request, patience time.Duration) {
	control := http.NewResponseController(w)
	if control.Flush() == nil && control.SetReadDeadline(time.Now().Add(patience)) == nil {
		_, _ = io.CopyN(io.Discard, r.Body, maxDiscardBytes) // the connection is closed either way
	}
}

// WriteBytes answers with a body. If the budget has no room for it, a request that
// has only read fails, and can be repeated; any other gets its answer.
func WriteBytes(w http.ResponseWriter, status int, contentType string, body []byte) error {
	if answer, isCounted := w.(*response); isCounted && len(body) > budget.FreeBytes && answer.hold != nil {
		r := answer.request
		if _, err := answer.hold.Cover(int64(len(body))); err != nil && r.Method == http.MethodGet && !r.URL.Query().Has(ContinuationMark) {
			return err
		}
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left can't be told
	return nil
}

// Stream answers with what write gives, a piece at a time. An early failure is returned
// with nothing sent. A later one breaks the connection, so that a part can't pass for the whole.
func Stream(w http.ResponseWriter, r *Request, contentType string, write func(io.Writer) error) error {
	hasBegun, isLast := false, false
	out := bufio.NewWriterSize(writerFunc(func(piece []byte) error {
		if !hasBegun && !isLast {
			if err := budget.Of(r.Context()).Take(streamBytes); err != nil {
				return err
			}
		}
		if !hasBegun {
			w.Header().Set("Content-Type", contentType)
		}
		hasBegun = true
		_, err := w.Write(piece)
		return err
	}), budget.FreeBytes)
	err := write(out)
	if isLast = true; err == nil {
		err = out.Flush()
	}
	if err != nil && hasBegun {
		panic(http.ErrAbortHandler)
	}
	return err
}

type writerFunc func([]byte) error

func (write writerFunc) Write(p []byte) (int, error) {
	if err := write(p); err != nil {
		return 0, err
	}
	return len(p), nil
}
