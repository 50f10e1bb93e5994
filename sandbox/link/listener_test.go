package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, dir string) *Listener {
	t.Helper()
	l, err := Listen(dir)
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func dialIn(dir string) (net.Conn, error) { return net.Dial("unix", filepath.Join(dir, SocketName)) }

func startGuest(t *testing.T, dial func() (net.Conn, error), serve func(*yamux.Session)) {
	var running sync.WaitGroup
	running.Go(func() { Dial(t.Context(), dial, serve) })
	t.Cleanup(running.Wait)
}

// echo answers each request, and then sends back what comes.
func echo(session *yamux.Session) {
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go func() {
			defer Abort(stream)
			if ReadJSON(stream, new(Request)) == nil && WriteJSON(stream, Response{}) == nil {
				_, _ = io.Copy(stream, stream)
			}
		}()
	}
}

func open(t *testing.T, l *Listener) net.Conn {
	t.Helper()
	stream, _, err := l.Open(t.Context(), Request{})
	check(t, err)
	check(t, stream.SetDeadline(time.Now().Add(time.Minute)))
	return stream
}

func roundTrip(stream net.Conn, sent []byte) error {
	go stream.Write(sent) //nolint:errcheck // the read fails too
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(stream, got); err != nil {
		return err
	}
	if !bytes.Equal(got, sent) {
		return errors.New("the bytes came changed")
	}
	return nil
}

func expectReset(t *testing.T, stream net.Conn) {
	t.Helper()
	if _, err := stream.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("a stream that should have ended gave %v", err)
	}
}

// A steeredGuest echoes, and dials each folder that it is sent, once.
type steeredGuest struct {
	folders  chan string
	conns    chan net.Conn
	sessions chan *yamux.Session
}

func newSteeredGuest(t *testing.T) steeredGuest {
	g := steeredGuest{make(chan string), make(chan net.Conn), make(chan *yamux.Session, 8)}
	startGuest(t, func() (net.Conn, error) {
		select {
		case dir := <-g.folders:
			conn, err := dialIn(dir)
			g.conns <- conn
			return conn, err
		case <-t.Context().Done():
			return nil, context.Canceled
		}
	}, func(session *yamux.Session) { g.sessions <- session; echo(session) })
	return g
}

func (g steeredGuest) dial(dir string) net.Conn { g.folders <- dir; return <-g.conns }

// A cutConn breaks after reading so many bytes, and loses what was on its way.
type cutConn struct {
	net.Conn
	left int
}

func (c *cutConn) Read(p []byte) (int, error) {
	if c.left == 0 {
		return 0, errors.Join(io.EOF, c.Close())
	}
	n, err := c.Conn.Read(p[:min(len(p), c.left)])
	c.left -= n
	return n, err
}

func TestStreamsGoOnAcrossRandomCuts(t *testing.T) {
	for seed := range uint64(8) {
		dir, random := t.TempDir(), rand.New(rand.NewPCG(seed, 0))
		l := listen(t, dir)
		var dials, sessions atomic.Int64
		startGuest(t, func() (net.Conn, error) {
			conn, err := dialIn(dir)
			dials.Add(1)
			return &cutConn{conn, random.IntN([]int{2 * helloSize, 500, 1 << 19}[random.IntN(3)])}, err
		}, func(session *yamux.Session) { sessions.Add(1); echo(session) })
		var streams sync.WaitGroup
		for i := range uint64(4) {
			stream := open(t, l)
			streams.Go(func() {
				if err := roundTrip(stream, noise(4*seed+i, 3<<19)); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			})
		}
		if streams.Wait(); sessions.Load() != 1 || dials.Load() < 12 || !l.Resumes() {
			t.Errorf("seed %d: %d sessions over %d connections", seed, sessions.Load(), dials.Load())
		}
	}
}

func TestOnlyTheSameListenerResumes(t *testing.T) {
	dir, otherDir, g := t.TempDir(), t.TempDir(), newSteeredGuest(t)
	first, other := listen(t, dir), listen(t, otherDir)
	conn := g.dial(dir)
	stream, session := open(t, first), <-g.sessions

	t.Log("a restored copy")
	check(t, conn.Close())
	g.dial(otherDir)
	<-session.CloseChan()
	check(t, roundTrip(open(t, other), []byte("fork")))
	session = <-g.sessions

	t.Log("a gateway that is away")
	check(t, other.Close())
	g.dial(otherDir)
	<-session.CloseChan()

	t.Log("a guest that has forgotten the line")
	g.dial(dir)
	expectReset(t, stream)
	check(t, roundTrip(open(t, first), []byte("anew")))
}

func TestAHelloWithTheRightTokenAndAWrongCountBeginsAnew(t *testing.T) {
	dir := t.TempDir()
	l := listen(t, dir)
	greet := func(ours hello) hello {
		conn, err := dialIn(dir)
		check(t, err)
		defer conn.Close()
		theirs, err := greetHost(conn, ours)
		check(t, err)
		return theirs
	}
	first := greet(hello{})
	if again := greet(first); again != first || !l.Resumes() {
		t.Errorf("%v was answered with %v", first, again)
	}
	if answer := greet(hello{first.token, 1}); answer.token == first.token {
		t.Error("a line went on after a byte that was never sent")
	}
}

func TestNothingWaitsForAGuestThatWillNotReturn(t *testing.T) {
	for name, end := range map[string]func(*Listener){"released": func(l *Listener) { _ = l.Close() }, "dead": (*Listener).GuestEnded} {
		for _, isCutFirst := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				dir, g := t.TempDir(), newSteeredGuest(t)
				l := listen(t, dir)
				conn := g.dial(dir)
				stream := open(t, l)
				if !isCutFirst {
					end(l)
				}
				if _ = conn.Close(); isCutFirst {
					end(l)
				}
				expectReset(t, stream)
			})
		}
	}
}

func TestCallersCanGiveUpWhileTheGuestIsAway(t *testing.T) {
	dir, g := t.TempDir(), newSteeredGuest(t)
	l := listen(t, dir)
	conn := g.dial(dir)
	kept, abandoned := open(t, l), open(t, l)
	check(t, conn.Close())
	_, err := abandoned.Write(make([]byte, 1<<19))
	check(t, err)
	Abort(abandoned)
	for range 100 { // more than yamux lets wait
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		if err := l.Interrupt(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		cancel()
	}
	g.dial(dir)
	check(t, roundTrip(kept, []byte("still here")))
}

func TestAGuestFromBeforeLinesWorksAndIsResetAtEachCut(t *testing.T) {
	dir := t.TempDir()
	l := listen(t, dir)
	for range 3 {
		conn, err := dialIn(dir)
		check(t, err)
		session, err := yamux.Client(conn, nil)
		check(t, err)
		go echo(session)
		stream := open(t, l)
		check(t, roundTrip(stream, noise(1, 1<<20)))
		check(t, conn.Close())
		if expectReset(t, stream); l.Resumes() {
			t.Error("it is said to resume")
		}
	}
}
