package link

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestBodyIsWholeOrFails(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for range 50 {
		want := make([]byte, random.IntN(3)*ChunkBytes+random.IntN(2)*random.IntN(ChunkBytes))
		_, _ = source.Read(want)
		var sent bytes.Buffer
		body := NewBodyWriter(&sent)
		for rest := want; len(rest) > 0; {
			n, _ := body.Write(rest[:1+random.IntN(len(rest))])
			rest = rest[n:]
		}
		if err := body.Close(); err != nil {
			t.Fatal(err)
		}
		for _, kept := range []int{0, random.IntN(sent.Len()), sent.Len() - 4, sent.Len() - 1} {
			if _, err := io.ReadAll(NewBodyReader(bytes.NewReader(sent.Bytes()[:kept]))); !errors.Is(err, ErrBodyCut) || errors.Is(err, io.EOF) {
				t.Fatalf("%d of %d bytes gave %v", kept, sent.Len(), err)
			}
		}
		sent.WriteString("next")
		if got, err := io.ReadAll(NewBodyReader(&sent)); err != nil || !bytes.Equal(got, want) || sent.String() != "next" {
			t.Fatalf("a body of %d bytes came back as %d, with %v", len(want), len(got), err)
		}
	}
}

func TestOversizedPiecesAreRefused(t *testing.T) {
	if _, err := io.ReadAll(NewBodyReader(bytes.NewReader([]byte{0xff, 0, 0, 0}))); !errors.Is(err, ErrProtocol) {
		t.Errorf("a huge chunk gave %v", err)
	}
	for _, bad := range []Output{{Stream: Stderr + 1}, {Stream: Stdout, Offset: -1}, {Stream: Stdout, Data: make([]byte, OutputBytes+1)}} {
		if _, err := ReadOutput(bytes.NewReader(bad.AppendTo(nil))); !errors.Is(err, ErrProtocol) {
			t.Errorf("stream %d at %d with %d bytes gave %v", bad.Stream, bad.Offset, len(bad.Data), err)
		}
	}
}

func TestPathKeepsAnyBytes(t *testing.T) {
	want, got := FileRequest{Path: "bad\xff\n"}, FileRequest{}
	raw, err := json.Marshal(want)
	if err = errors.Join(err, json.Unmarshal(raw, &got)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}
