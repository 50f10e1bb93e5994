package link

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// resumePatience outlasts the longest checkpoint.
	resumePatience = 10 * time.Minute
	// maxUnacknowledged is where writing waits. The streams' windows keep an honest peer far
	// below it, so a stream can still be closed while the peer is away.
	maxUnacknowledged = 32 << 20
	// Acknowledgements ride on data. One goes alone only to free ackBytes, after ackDelay.
	ackBytes = 32 << 10
	ackDelay = 50 * time.Millisecond

	recordHeadSize = 4 + 8
	maxRecordBytes = 2 << 20
)

// A line is a two-way stream of bytes that outlives the sockets it runs on, since
// a checkpoint closes them. It keeps each byte until the peer acknowledges it. On
// a socket it is records of, in big-endian: a uint32 length, the uint64 count of
// bytes received so far, and the data.
//
// It serves one reader and one writer, who use the socket themselves, so that a
// message wakes no more goroutines than it would without a line.
type line struct {
	token token

	// Only the reader uses these.
	reader  *bufio.Reader
	reading *socket
	unread  uint32 // of the present record

	writing sync.Mutex // held while writing to a socket, and taken before mu
	head    [recordHeadSize]byte
	record  net.Buffers

	mu       sync.Mutex
	changed  sync.Cond // socket, acked or err has
	socket   *socket   // nil between two
	err      error     // why the line has ended
	patience time.Duration
	overdue  *time.Timer // ends the wait for a socket

	sent    backlog
	written uint64 // how much of sent has gone to a socket
	acked   uint64 // and how much the peer has

	received uint64
	told     uint64 // how much of received the peer has been told of
	isAckDue bool
}

// A socket is one of the connections that a line runs on.
type socket struct {
	net.Conn
	cut chan struct{} // closed once the line has left it
}

func newLine(name token) *line {
	l := &line{token: name, patience: resumePatience, reader: bufio.NewReaderSize(nil, readBufferBytes)}
	l.changed.L = &l.mu
	return l
}

// attach goes on over conn. The line must be detached, and each end must have been
// given the other's count since. The channel is closed when conn is of no more use.
func (l *line) attach(conn net.Conn) <-chan struct{} {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.socket = &socket{conn, make(chan struct{})}
	cut := l.socket.cut
	if l.err != nil {
		l.detachLocked()
		return cut
	}
	if l.overdue != nil {
		l.overdue.Stop()
	}
	l.written, l.told = l.acked, l.received
	if l.written < l.sent.end {
		go l.flush(false) // not here, since the peer may be slow to read
	}
	l.changed.Broadcast()
	return cut
}

// detach closes the socket, and returns the count of bytes received, which holds until attach.
func (l *line) detach() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.detachLocked()
	return l.received
}

func (l *line) detachLocked() {
	if l.socket == nil {
		return
	}
	_ = l.socket.Close()
	close(l.socket.cut)
	if l.socket = nil; l.err == nil {
		l.overdue = time.AfterFunc(l.patience, func() { _ = l.Close() })
	}
}

func (l *line) isAttached() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.socket != nil
}

// expectNoResume ends the line with its socket, whose last bytes can still be read.
func (l *line) expectNoResume() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.patience = 0; l.socket == nil {
		l.endLocked(net.ErrClosed)
	}
}

// Close ends the line for good.
func (l *line) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLocked(net.ErrClosed)
	return nil
}

func (l *line) endLocked(why error) {
	if l.err != nil {
		return
	}
	l.err = why
	if l.detachLocked(); l.overdue != nil {
		l.overdue.Stop()
	}
	l.changed.Broadcast()
}

// takeAck takes the count of bytes that the peer has. An impossible one ends the line.
// The error is that of a line that has ended.
func (l *line) takeAck(count uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.takeAckLocked(count)
	return l.err
}

func (l *line) takeAckLocked(count uint64) {
	if count < l.acked || count > l.sent.end {
		l.endLocked(fmt.Errorf("%w: the peer counts %d bytes, and must have %d to %d", ErrProtocol, count, l.acked, l.sent.end))
		return
	}
	if l.sent.end-l.acked >= maxUnacknowledged {
		l.changed.Broadcast()
	}
	l.acked = count
	l.forgetLocked()
}

// forgetLocked spares what is being written, whatever the peer claims to have, since
// another sandbox's line could get those blocks and fill them.
func (l *line) forgetLocked() { l.sent.forget(min(l.acked, l.written)) }

func (l *line) Read(p []byte) (int, error) {
	for len(p) > 0 {
		if err := l.awaitSocket(); err != nil {
			return 0, err
		}
		if l.unread == 0 {
			l.readHead()
		} else if n := l.readData(p); n > 0 {
			return n, nil
		}
	}
	return 0, nil
}

func (l *line) awaitSocket() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.socket == nil && l.err == nil {
		l.changed.Wait()
	}
	if l.err == nil && l.reading != l.socket {
		l.reading, l.unread = l.socket, 0
		l.reader.Reset(l.socket.Conn)
	}
	return l.err
}

func (l *line) readHead() {
	head, err := l.reader.Peek(recordHeadSize)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holdsLocked(l.reading, err) {
		l.unread = binary.BigEndian.Uint32(head)
		l.takeAckLocked(binary.BigEndian.Uint64(head[4:]))
		_, _ = l.reader.Discard(recordHeadSize)
	}
}

func (l *line) readData(p []byte) int {
	n, err := io.ReadAtLeast(l.reader, p[:min(len(p), int(l.unread))], 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.holdsLocked(l.reading, err) {
		return 0 // they are not counted, so the peer sends them again
	}
	l.unread -= uint32(n)
	l.received += uint64(n)
	l.planAckLocked()
	return n
}

// holdsLocked takes the outcome of using a socket, and reports whether the line is still on it.
func (l *line) holdsLocked(used *socket, err error) bool {
	if err != nil && used == l.socket {
		l.detachLocked()
	}
	return used == l.socket
}

func (l *line) owesAckLocked() bool { return l.socket != nil && l.received-l.told >= ackBytes }

func (l *line) planAckLocked() {
	if l.isAckDue || !l.owesAckLocked() {
		return
	}
	l.isAckDue = true
	time.AfterFunc(ackDelay, func() {
		l.flush(true)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.isAckDue = false
		l.planAckLocked()
	})
}

// write sends the parts together. Between two sockets it only keeps them.
func (l *line) write(parts ...[]byte) error {
	l.mu.Lock()
	for l.err == nil && l.sent.end-l.acked >= maxUnacknowledged {
		l.changed.Wait()
	}
	if err := l.err; err != nil {
		l.mu.Unlock()
		return err
	}
	for _, part := range parts {
		l.sent.add(part)
	}
	l.mu.Unlock()
	l.flush(false)
	return nil
}

// flush writes what the socket has not been given, or with mayAck an acknowledgement that is owed.
func (l *line) flush(mayAck bool) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.socket != nil && (l.written < l.sent.end || mayAck && l.owesAckLocked()); mayAck = false {
		used, end := l.socket, min(l.sent.end, l.written+maxRecordBytes)
		binary.BigEndian.PutUint32(l.head[:], uint32(end-l.written))
		binary.BigEndian.PutUint64(l.head[4:], l.received)
		l.record, l.told = l.sent.appendRange(append(l.record[:0], l.head[:]), l.written, end), l.received
		record := l.record // writing uses it up
		l.mu.Unlock()
		_, err := record.WriteTo(used.Conn)
		l.mu.Lock()
		l.holdsLocked(used, err)
		clear(l.record)
		l.written = end
		l.forgetLocked()
	}
}
