package link

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

func TestTunnelTellsAnEndFromABreak(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for round := range 40 {
		near, far := net.Pipe()
		sent, clean := make([]byte, random.IntN(4*maxChunkBytes)), round%2 == 0
		for i := range sent {
			sent[i] = byte(random.Uint32())
		}
		split := random.IntN(len(sent) + 1)
		go func() {
			tunnel := NewTunnel(near)
			defer tunnel.Close()
			for _, part := range [][]byte{sent[:split], nil, sent[split:]} {
				_, _ = tunnel.Write(part)
			}
			if clean {
				_ = tunnel.CloseWrite()
			}
		}()
		got, err := io.ReadAll(NewTunnel(far))
		if !bytes.Equal(got, sent) || clean != (err == nil) || !clean && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("round %d: got %d of %d bytes, and %v", round, len(got), len(sent), err)
		}
	}
}

func TestStreamsThatAGuestNeverClosesAreBounded(t *testing.T) {
	dir := t.TempDir()
	listen(t, dir)
	g := newSteeredGuest(t)
	g.dial(dir)
	session := <-g.sessions
	for i := range maxLiveStreams + 2 {
		stream, err := session.Open()
		if err != nil {
			t.Fatal(err)
		}
		wait := time.Minute
		if i >= maxLiveStreams-1 {
			wait = 50 * time.Millisecond
		}
		_ = stream.SetReadDeadline(time.Now().Add(wait))
		var answer Answer
		err = errors.Join(WriteJSON(stream, Target{Host: "a.test"}), ReadJSON(stream, &answer))
		if i < maxLiveStreams-1 && answer.Error == "" || i > maxLiveStreams && err == nil {
			t.Fatalf("stream %d got %+v, %v", i, answer, err)
		}
	}
}
