package budget

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/refusal"
)

// stepBytes must move before each deadline. So a slow transfer lasts as long as it
// needs, and a byte now and then doesn't keep one alive.
const stepBytes = 128 << 10

// spareSteps lets the memory of a refused transfer serve the next, without waiting for a collection.
var spareSteps = sync.Pool{New: func() any { return new([stepBytes]byte) }}

// Why a transfer was ended, besides ErrFull.
var (
	ErrTooLarge = errors.New("the transfer is over its limit")
	ErrStalled  = errors.New("the transfer has stalled")
)

// A Deadline sets the time at which a connection's reads, or its writes, fail.
type Deadline func(time.Time) error

// Read reads exactly size bytes into the hold.
func (h *Hold) Read(r io.Reader, deadline Deadline, size int64) ([]byte, error) {
	if err := h.Take(size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	for step := range slices.Chunk(data, stepBytes) {
		_ = deadline(time.Now().Add(h.budget.stall))
		if _, err := io.ReadFull(r, step); err != nil {
			return nil, h.explain(err)
		}
	}
	_ = deadline(time.Time{})
	return data, nil
}

// ReadStart reads up to just past FreeBytes, which needs no hold. If isWhole is false,
// ReadRest must follow.
func ReadStart(r io.Reader) (start []byte, isWhole bool, err error) {
	start, err = io.ReadAll(io.LimitReader(r, FreeBytes+1))
	return start, len(start) <= FreeBytes, err
}

// ReadRest reads on to an end that is not known, and gives the whole with its start.
// It counts what has come, and not what may.
func (h *Hold) ReadRest(r io.Reader, deadline Deadline, start []byte, limit int64) ([]byte, error) {
	steps, size := [][]byte{start}, int64(len(start))
	for hasEnded, uncounted := false, size; !hasEnded && size <= limit; uncounted = 0 {
		if err := h.Take(uncounted + stepBytes); err != nil {
			return nil, err
		}
		_ = deadline(time.Now().Add(h.budget.stall))
		buffer := spareSteps.Get().(*[stepBytes]byte)
		defer spareSteps.Put(buffer)
		step, err := fill(r, buffer[:])
		if hasEnded = errors.Is(err, io.EOF); err != nil && !hasEnded {
			return nil, h.explain(err)
		}
		steps, size = append(steps, step), size+int64(len(step))
	}
	if size > limit {
		return nil, ErrTooLarge
	}
	_ = deadline(time.Time{})
	return bytes.Join(steps, nil), nil
}

// fill differs from io.ReadFull in that an early end and a broken connection stay apart.
func fill(r io.Reader, buffer []byte) (filled []byte, err error) {
	length := 0
	for length < len(buffer) && err == nil {
		var n int
		n, err = r.Read(buffer[length:])
		length += n
	}
	return buffer[:length], err
}

func (h *Hold) explain(err error) error {
	if !os.IsTimeout(err) {
		return err
	}
	return refusal.New(ErrStalled, "the transfer stalled: under %d KiB came in %v (--stall-timeout)", stepBytes>>10, h.budget.stall)
}

// Write sends what is in memory already, and counts it meanwhile. Lack of room doesn't
// stop it, since it may answer what has been done, but then the reader must keep up.
func (h *Hold) Write(w io.Writer, deadline Deadline, pieces ...[]byte) (written int, err error) {
	size, stall := 0, h.budget.stall
	for _, piece := range pieces {
		size += len(piece)
	}
	added, err := h.Cover(int64(size))
	if err != nil {
		stall = min(stall, patience)
	}
	defer h.Give(added)
	for _, piece := range pieces {
		for step := range slices.Chunk(piece, stepBytes) {
			_ = deadline(time.Now().Add(stall))
			n, err := w.Write(step)
			if written += n; err != nil {
				return written, err
			}
		}
	}
	return written, nil
}
