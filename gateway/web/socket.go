package web

import (
	"context"
	"errors"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/internal/budget"
)

// A Message is what a WebSocket's client sent.
type Message struct {
	Kind int
	Data []byte
	hold *budget.Hold // nil if it is small
}

// Release takes the message out of the budget.
func (m Message) Release() { m.hold.Release() }

// ReadMessage waits for a message, which is counted until it is released or ctx ends.
// After budget.ErrFull and budget.ErrTooLarge, the message has only its start, and the
// socket can still be read.
func ReadMessage(ctx context.Context, socket *websocket.Conn, b *budget.Budget, tenant string, limit int64) (Message, error) {
	kind, reader, err := socket.NextReader()
	if err != nil {
		return Message{}, err
	}
	start, isWhole, err := budget.ReadStart(reader)
	if isWhole || err != nil {
		return Message{Kind: kind, Data: start}, err
	}
	hold := b.Open(ctx, tenant)
	data, err := hold.ReadRest(reader, socket.SetReadDeadline, start, limit)
	if err == nil {
		return Message{kind, data, hold}, nil
	}
	if hold.Release(); errors.Is(err, budget.ErrFull) || errors.Is(err, budget.ErrTooLarge) {
		_ = socket.SetReadDeadline(time.Time{}) // the next read skips the rest, and keeps none of it
	}
	return Message{Kind: kind, Data: start}, err
}

// WriteMessage sends a large message from its pieces, without joining them. It closes
// the socket of a client that stalls.
func WriteMessage(socket *websocket.Conn, hold *budget.Hold, kind int, pieces [][]byte) error {
	// A write deadline would not end the wait behind a ping that is stuck.
	stall := time.AfterFunc(time.Hour, func() { _ = socket.Close() })
	defer stall.Stop()
	writer, err := socket.NextWriter(kind)
	if err == nil {
		_, err = hold.Write(writer, func(deadline time.Time) error {
			stall.Reset(time.Until(deadline))
			return nil
		}, pieces...)
	}
	if err != nil {
		return err
	}
	return writer.Close()
}
