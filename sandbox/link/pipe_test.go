package link

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// A breakingConn fails after it has carried so many bytes, maybe in mid-frame.
type breakingConn struct {
	net.Conn
	left int
}

func (c *breakingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p[:min(len(p), c.left)])
	if c.left -= n; err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	return n, err
}

func TestAPipeDeliversOnceAndInOrderAcrossBreaks(t *testing.T) {
	const frames = 300
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		pipes := [2]*Pipe{NewPipe(0, 0), NewPipe(0, 0)}
		var got [2][]string
		for sent := 0; len(got[0]) < frames || len(got[1]) < frames || pipes[0].Held()+pipes[1].Held() > 0; {
			for ; sent < frames && random.IntN(20) > 0; sent++ {
				for _, pipe := range pipes {
					pipe.Send(Frame{Kind: KindMessage, Parts: [][]byte{nil, fmt.Append(nil, sent)}})
				}
			}
			a, b := net.Pipe()
			peerHas := [2]uint64{pipes[1].Received(), pipes[0].Received()}
			var sides sync.WaitGroup
			for side, conn := range []net.Conn{a, b} {
				pipe, stream := pipes[side], &breakingConn{conn, random.IntN(2000)}
				_ = conn.SetDeadline(time.Now().Add(2 * time.Millisecond))
				pipe.Acknowledge(pipe.Received(), true)
				sides.Go(func() {
					err := pipe.Run(stream, peerHas[side], Handlers{Deliver: func(f Frame) error {
						got[side] = append(got[side], string(f.Parts[1]))
						return nil
					}})
					if errors.Is(err, ErrProtocol) {
						t.Error(err)
					}
				})
			}
			if sides.Wait(); t.Failed() {
				return
			}
		}
		for _, texts := range got {
			for i, text := range texts {
				if text != fmt.Sprint(i) || len(texts) != frames {
					t.Fatalf("seed %d: frame %d of %d is %s", seed, i, len(texts), text)
				}
			}
		}
	}
}

func TestNothingIsAcknowledgedUntilItIsDurable(t *testing.T) {
	var isDurable atomic.Bool
	near, far := net.Pipe()
	pipe := NewPipe(0, 7)
	pipe.Send(Frame{Kind: KindMessage})
	var running sync.WaitGroup
	defer running.Wait()
	defer far.Close()
	running.Go(func() {
		_ = pipe.Run(near, 0, Handlers{BeforeWrite: func() error {
			if isDurable.Load() {
				return nil
			}
			return syscall.ENOSPC
		}})
	})
	reader := bufio.NewReader(far)
	frame, err := ReadFrame(reader)
	if err != nil || frame.Seq != 1 || frame.ack != 0 {
		t.Fatalf("on a full disk the frame is %+v: %v", frame, err)
	}
	for isDurable.Store(true); err == nil && frame.ack == 0; {
		frame, err = ReadFrame(reader)
	}
	if frame.ack != 7 {
		t.Fatalf("with room again the frame is %+v: %v", frame, err)
	}
}

type scriptedConn struct {
	net.Conn
	script io.Reader
}

func (c scriptedConn) Read(p []byte) (int, error) { return c.script.Read(p) }
func (scriptedConn) Write(p []byte) (int, error)  { return len(p), nil }
func (scriptedConn) Close() error                 { return nil }

// FuzzGuestBytes feeds the host's readers whatever a hostile guest might send.
func FuzzGuestBytes(f *testing.F) {
	f.Add(Frame{Kind: KindMessage, Seq: 1, ack: 1, Parts: [][]byte{[]byte("iopub"), nil}}.appendTo(Frame{ack: 1 << 63}.appendTo(nil)))
	exit := JSONFrame(KindExit, Exit{Code: 1})
	exit.Seq = 1
	f.Add(exit.appendTo(nil))
	f.Add([]byte("\x00\x00\x00\x0d{\"version\":1}"))
	f.Add(append(record(blockBytes, "some"), record(2*blockBytes, "bytes")...))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, script []byte) {
		_ = ReadJSON(bytes.NewReader(script), new(Response))
		_, _ = io.Copy(io.Discard, newMuxConn(newBareSocket(nil, bytes.NewReader(script))))
		_, _, _ = hearGuest(scriptedConn{script: bytes.NewReader(script)})
		line := newLine(token{})
		line.attach(scriptedConn{script: bytes.NewReader(script)})
		line.expectNoResume()
		_ = line.write(make([]byte, 2*blockBytes))
		if got, _ := io.ReadAll(line); uint64(len(got)) != line.detach() {
			t.Fatalf("a line gave %d bytes, and counts %d", len(got), line.detach())
		}
		pipe, delivered := NewPipe(0, 0), uint64(0)
		pipe.Send(Frame{Kind: KindMessage})
		_ = pipe.read(scriptedConn{script: bytes.NewReader(script)}, func(frame Frame) error {
			if delivered++; frame.Seq != delivered || len(frame.Parts) > maxParts || !bytes.Contains(script, frame.appendTo(nil)) {
				t.Fatalf("frame %d is %+v", delivered, frame)
			}
			_ = frame.Payload(new(Exit))
			return nil
		})
		if pipe.Held() < 0 {
			t.Fatalf("held %d", pipe.Held())
		}
	})
}

func TestAGuestThatSendsGarbageOrNeverReadsOnlyFailsItsOwnCalls(t *testing.T) {
	ping := []byte{0, muxTypePing, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1}
	for name, script := range map[string][]byte{"silence": nil, "garbage": bytes.Repeat([]byte{0xfe}, 999), "pings": bytes.Repeat(ping, 999)} {
		dir := t.TempDir()
		listener, err := Listen(dir)
		if err != nil {
			t.Fatal(err)
		}
		t.Chdir(dir)
		guest, err := net.Dial("unix", filepath.Join(".", SocketName))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := guest.Write(script); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if err := listener.Interrupt(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: %v", name, err)
		}
		cancel()
		if script != nil {
			_, _ = io.Copy(io.Discard, guest) // returns only if the host hangs up
		}
		if err := errors.Join(listener.Close(), guest.Close()); err != nil {
			t.Error(err)
		}
		if err := listener.Interrupt(t.Context()); !errors.Is(err, ErrClosed) {
			t.Errorf("%s, after Close: %v", name, err)
		}
	}
}
