package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

// A lossyConn takes so many bytes, and then loses some that it claims to have sent, and breaks.
type lossyConn struct {
	net.Conn
	left, lost int
}

func (c *lossyConn) Write(p []byte) (int, error) {
	n := min(len(p), c.left)
	if n > 0 {
		if _, err := c.Conn.Write(p[:n]); err != nil {
			return 0, err
		}
	}
	c.left -= n
	if c.lost -= len(p) - n; c.lost < 0 {
		return n, errors.Join(io.ErrShortWrite, c.Close())
	}
	return len(p), nil
}

// join is the handshake, for two lines.
func join(t *testing.T, a, b *line, toB, toA net.Conn) (cutA, cutB <-chan struct{}) {
	t.Helper()
	aHas, bHas := a.detach(), b.detach()
	if err := errors.Join(a.takeAck(bHas), b.takeAck(aHas)); err != nil {
		t.Fatal(err)
	}
	return a.attach(toB), b.attach(toA)
}

func (l *line) heldBytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.sent.blocks) * blockBytes
}

func TestALineLosesAndDoublesNothingAcrossCuts(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			scale := 1 << (4 + seed%15) // from cuts inside a record's head to records of many blocks
			lines := [2]*line{newLine(token{}), newLine(token{})}
			var sides sync.WaitGroup
			for side, l := range lines {
				defer l.Close()
				sent, writes, reads := noise(2*seed+uint64(side), 8*scale), rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
				sides.Go(func() {
					for rest := sent; len(rest) > 0; {
						n := min(len(rest), writes.IntN(scale))
						split := writes.IntN(n + 1)
						if err := l.write(rest[:split], rest[split:n]); err != nil {
							t.Errorf("seed %d: %v", seed, err)
						}
						rest = rest[n:]
					}
				})
				sides.Go(func() {
					got := make([]byte, len(sent))
					for rest := got; len(rest) > 0; {
						n, err := lines[1-side].Read(rest[:1+reads.IntN(len(rest))])
						if rest = rest[n:]; err != nil {
							t.Errorf("seed %d: %v", seed, err)
							return
						}
					}
					if !bytes.Equal(got, sent) {
						t.Errorf("seed %d: side %d's bytes came changed", seed, side)
					}
					go io.Copy(io.Discard, lines[1-side]) //nolint:errcheck // a multiplexer never stops reading
				})
			}
			done := make(chan struct{})
			go func() { sides.Wait(); close(done) }()
			for random := rand.New(rand.NewPCG(seed, 3)); ; {
				a, b := net.Pipe()
				lossy := func(conn net.Conn) net.Conn { return &lossyConn{conn, random.IntN(2 * scale), random.IntN(scale)} }
				cutA, cutB := join(t, lines[0], lines[1], lossy(a), lossy(b))
				select {
				case <-cutA:
				case <-cutB:
				case <-time.After(time.Second): // the last bytes were lost
				case <-done:
					return
				}
			}
		})
	}
}

// A countingConn counts what a line writes.
type countingConn struct {
	net.Conn
	bytes int
}

func (c *countingConn) Write(p []byte) (int, error) { c.bytes += len(p); return c.Conn.Write(p) }

func TestAnAcknowledgementGoesAloneOnlyToFreeMuchMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, receiver := newLine(token{}), newLine(token{})
		a, b := net.Pipe()
		back := &countingConn{Conn: b}
		join(t, sender, receiver, a, back)
		for _, l := range []*line{sender, receiver} {
			defer l.Close()
			go io.Copy(io.Discard, l) //nolint:errcheck // it ends with the line
		}
		for _, step := range []struct {
			from             *line
			size, back, held int
		}{
			{sender, 100, 0, blockBytes},
			{receiver, 1, recordHeadSize + 1, 0},
			{sender, 5 << 20, 2*recordHeadSize + 1, 0},
		} {
			if err := step.from.write(make([]byte, step.size)); err != nil {
				t.Fatal(err)
			}
			<-time.After(time.Hour)
			if synctest.Wait(); back.bytes != step.back || sender.heldBytes() != step.held {
				t.Fatalf("after %d bytes, %d have come back and %d are held", step.size, back.bytes, sender.heldBytes())
			}
		}
	})
}

func TestAPeerThatStaysAwayCostsBoundedMemoryAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := newLine(token{}), time.Now()
		near, far := net.Pipe()
		l.attach(near)
		_ = far.Close()
		chunk, kept := make([]byte, 1<<20), 0
		for l.write(chunk) == nil {
			kept += len(chunk)
		}
		if _, err := l.Read(chunk); kept != maxUnacknowledged || time.Since(began) != resumePatience || err == nil {
			t.Errorf("kept %d bytes for %s, and then read with %v", kept, time.Since(began), err)
		}
	})
}

func TestAFullLineGoesOnAfterALongAbsence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, receiver := newLine(token{}), newLine(token{})
		defer sender.Close()
		defer receiver.Close()
		connect := func() { a, b := net.Pipe(); join(t, sender, receiver, a, b) }
		connect()
		sender.detach()
		sent := noise(1, maxUnacknowledged+1)
		go io.Copy(io.Discard, sender) //nolint:errcheck // it ends with the line
		go func() { _, _ = sender.write(sent[:maxUnacknowledged]), sender.write(sent[maxUnacknowledged:]) }()
		<-time.After(resumePatience - time.Second)
		connect()
		<-time.After(resumePatience)
		got := make([]byte, len(sent))
		if _, err := io.ReadFull(receiver, got); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("the bytes came changed, or with %v", err)
		}
	})
}

func record(ack uint64, data string) []byte {
	return append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, uint32(len(data))), ack), data...)
}

func TestAnImpossibleCountEndsALine(t *testing.T) {
	for name, script := range map[string][]byte{"too many": record(6, "x"), "fewer than before": append(record(5, ""), record(4, "x")...)} {
		l := newLine(token{})
		near, far := net.Pipe()
		_ = l.write([]byte("12345"))
		l.attach(near)
		go far.Write(script) //nolint:errcheck // the line hangs up
		if n, err := l.Read(make([]byte, 1)); n != 0 || !errors.Is(err, ErrProtocol) {
			t.Errorf("%s: read %d, %v", name, n, err)
		}
	}
}

func TestAPeerThatAcknowledgesTooSoonSeesNoOtherLinesBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, other, sent := newLine(token{}), newLine(token{}), noise(1, 20*blockBytes)
		defer l.Close()
		near, far := net.Pipe()
		l.attach(near)
		go l.write(sent)          //nolint:errcheck // what arrives is checked
		go io.Copy(io.Discard, l) //nolint:errcheck // it ends with the line
		synctest.Wait()
		_, _ = far.Write(record(uint64(len(sent)), ""))
		synctest.Wait()
		_ = other.write(noise(2, len(sent)))
		got := make([]byte, recordHeadSize+len(sent))
		if _, err := io.ReadFull(far, got); err != nil || !bytes.Equal(got[recordHeadSize:], sent) {
			t.Errorf("the bytes came changed, or with %v", err)
		}
	})
}
