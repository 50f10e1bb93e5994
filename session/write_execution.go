package session

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/rawjson"
)

// stepBytes of slots are read at once. It is well over a head, which each step has too.
const stepBytes = 4 * inlineBytes

const textClosing = `"}`

// WriteExecution writes as JSON what Execution returns, without holding its outputs in
// memory. Those of a running execution may be from different moments.
func (b *Book) WriteExecution(ctx context.Context, r Record, number uint64, w io.Writer) error {
	if err := b.WaitStored(ctx); err != nil {
		return err
	}
	e := &executionWriter{book: b, record: r, number: number, out: bufio.NewWriter(w)}
	for !e.isDone {
		if err := whileBlobsChange(func() error { return e.step(ctx) }); err != nil {
			return err
		}
	}
	e.endStream()
	e.put("]}\n")
	return e.out.Flush()
}

type executionWriter struct {
	book   *Book
	record Record
	number uint64
	out    *bufio.Writer // it keeps its first error, for Flush

	hasHead, hasOutput, isDone bool
	next                       int
	// stream names the one whose text is open, for the next chunk to join.
	stream string
}

func (e *executionWriter) put(text string) { _, _ = e.out.WriteString(text) }

// step writes the next slots. If a blob has been replaced, it stops before that slot.
func (e *executionWriter) step(ctx context.Context) error {
	p, err := e.book.slotsFrom(ctx, e.record.ID, e.number, e.next, stepBytes)
	switch {
	case err != nil:
		return err
	case !e.hasHead:
		if err := e.writeHead(ctx, *p.Head); err != nil {
			return err
		}
	case p.Head.Erased:
		return fmt.Errorf("execution %d was erased while it was read: %w", e.number, ErrNotFound)
	}
	for _, slot := range slices.Sorted(maps.Keys(p.Slots)) {
		if err := e.writeOutput(ctx, p.Slots[slot]); err != nil {
			return err
		}
		e.next = slot + 1
	}
	e.next, e.isDone = p.next, !p.partial()
	return e.out.Flush()
}

func (e *executionWriter) writeHead(ctx context.Context, head Execution) error {
	hold, size := budget.Of(ctx), head.Blob.size()
	if err := hold.Take(size); err != nil {
		return err
	}
	defer hold.Give(size)
	if err := inflate(ctx, e.book, e.record.ID, head.Blob, &head); err != nil {
		return err
	}
	head.Undone = e.record.Timeline.IsUndone(head.Number)
	data, err := encode(&head)
	if err != nil {
		return err
	}
	data = rawjson.Set(data, "outputs", nil)
	_, err = e.out.Write(data[:len(data)-1])
	e.put(`,"outputs":[`)
	e.hasHead = true
	return err
}

func (e *executionWriter) writeOutput(ctx context.Context, o Output) error {
	if o.Blob != nil {
		content, err := e.book.blobs.Open(ctx, blobKey(e.record.ID, o.Blob.ID))
		if err != nil {
			return err
		}
		defer content.Close()
		return e.copyOutput(o, content, o.Blob.Size)
	}
	if o.Type == "stream" && o.Text == "" {
		return nil
	}
	data, err := encode(&o)
	if err != nil {
		return err
	}
	return e.copyOutput(o, bytes.NewReader(data), int64(len(data)))
}

// copyOutput passes on an output's JSON. Of a stream's chunk it takes the inside of the
// text, which is the last member, so that neighbours join as in mergeStreams.
func (e *executionWriter) copyOutput(o Output, content io.Reader, size int64) error {
	if o.Type != "stream" {
		e.beginOutput()
		_, err := io.CopyN(e.out, content, size)
		return err
	}
	opening := fmt.Sprintf(`{"output_type":"stream","name":%s,"text":"`, quote(o.Name))
	found := make([]byte, len(opening))
	if _, err := io.ReadFull(content, found); err != nil || string(found) != opening {
		return cmp.Or(err, fmt.Errorf("a stream of execution %d is damaged in the store", e.number))
	}
	if e.stream != o.Name {
		e.beginOutput()
		e.put(opening)
		e.stream = o.Name
	}
	_, err := io.CopyN(e.out, content, size-int64(len(opening)+len(textClosing)))
	return err
}

func (e *executionWriter) beginOutput() {
	if e.endStream(); e.hasOutput {
		e.put(",")
	}
	e.hasOutput = true
}

func (e *executionWriter) endStream() {
	if e.stream != "" {
		e.put(textClosing)
		e.stream = ""
	}
}
