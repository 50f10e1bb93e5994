package guest

import (
	"io"
	"net"
	"sort"
	"sync"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	// keptOutputBytes covers leadBytes and all that a cut stream can lose.
	keptOutputBytes = 2 << 20
	// leadBytes is how far a command may run ahead of its follower.
	leadBytes = 256 << 10
	// followerPatience is how long a command waits for a follower that is stuck or gone.
	followerPatience = 10 * time.Second
	pieceOverhead    = 64
)

// An outputLog keeps the end of a command's output. While someone follows it,
// the command is slowed to their pace; otherwise the oldest output is dropped.
type outputLog struct {
	mu        sync.Mutex
	changed   chan struct{} // closed and replaced at each change
	pieces    []link.Output
	bytes     int
	total     int64
	followed  int64 // how far the fastest follower has got
	waitUntil time.Time
	hasEnded  bool
}

func newOutputLog(isFollowed bool) *outputLog {
	l := &outputLog{changed: make(chan struct{})}
	if isFollowed {
		l.waitUntil = time.Now().Add(followerPatience)
	}
	return l
}

func (l *outputLog) announceLocked() {
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *outputLog) add(stream link.Stream, data []byte) {
	if len(data) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.total-l.followed > leadBytes && time.Now().Before(l.waitUntil) {
		changed, patience := l.changed, time.Until(l.waitUntil)
		l.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(patience):
		}
		l.mu.Lock()
	}
	if n := len(l.pieces); n == 0 || l.pieces[n-1].Stream != stream || len(l.pieces[n-1].Data)+len(data) > link.OutputBytes {
		l.pieces = append(l.pieces, link.Output{Stream: stream, Offset: l.total})
		l.bytes += pieceOverhead
	}
	last := &l.pieces[len(l.pieces)-1]
	last.Data = append(last.Data, data...)
	l.total += int64(len(data))
	for l.bytes += len(data); l.bytes > keptOutputBytes; l.pieces = l.pieces[1:] {
		l.bytes -= len(l.pieces[0].Data) + pieceOverhead
		l.pieces[0] = link.Output{}
	}
	l.announceLocked()
}

func (l *outputLog) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hasEnded = true
	l.announceLocked()
}

func (l *outputLog) written() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total
}

func (l *outputLog) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes
}

// next encodes some output from offset on, and says where the rest begins.
func (l *outputLog) next(out []byte, offset int64, isFollower bool) (_ []byte, after int64, hasEnded bool, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := sort.Search(len(l.pieces), func(i int) bool { return l.pieces[i].Offset+int64(len(l.pieces[i].Data)) > offset })
	for _, piece := range l.pieces[first:] {
		if skip := offset - piece.Offset; skip > 0 {
			piece.Offset, piece.Data = offset, piece.Data[skip:]
		}
		out, offset = piece.AppendTo(out), piece.Offset+int64(len(piece.Data))
		if len(out) >= leadBytes/2 {
			break
		}
	}
	if isFollower && len(out) > 0 {
		l.followed, l.waitUntil = max(l.followed, offset), time.Now().Add(followerPatience)
		l.announceLocked()
	}
	return out, offset, l.hasEnded, l.changed
}

// send reports whether it got to the end, which without follow is the present one.
func (l *outputLog) send(stream net.Conn, offset int64, follow bool) bool {
	gone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, stream)
		link.Abort(stream)
		close(gone)
	}()
	present := l.written()
	offset = min(offset, present) // a rollback shortens the log
	var out []byte
	for follow || offset < present {
		var hasEnded bool
		var changed <-chan struct{}
		if out, offset, hasEnded, changed = l.next(out[:0], offset, follow); len(out) > 0 {
			if _, err := stream.Write(out); err != nil {
				return false
			}
			continue
		}
		if hasEnded {
			break
		}
		select {
		case <-changed:
		case <-gone:
			return false
		}
	}
	_, err := stream.Write(link.Output{Stream: link.StreamEnd, Offset: offset}.AppendTo(nil))
	return err == nil
}
