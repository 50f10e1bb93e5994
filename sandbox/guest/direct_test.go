package guest

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/cellblock/cellblock/internal/wire"
)

func TestRecordsKeepWithinTheirLimits(t *testing.T) {
	const limit = 100
	random := rand.New(rand.NewPCG(7, 7))
	for round := range 500 {
		parts, total := make([][]byte, random.IntN(8)), 0
		if round == 0 {
			parts = make([][]byte, wire.MaxBuffers+9)
		}
		for i := range parts {
			parts[i] = bytes.Repeat([]byte{byte(i)}, random.IntN(40))
			total += len(parts[i])
		}
		record := encodeRecord(parts)
		reader := bytes.NewReader(record)
		got, size, err := readRecord(reader, limit)
		if err != nil || size != int64(total) || reader.Len() > 0 || len(bytes.Join(got, nil)) > limit ||
			total <= limit && !reflect.DeepEqual(got, parts) {
			t.Fatalf("round %d: size %d of %d, %d bytes unread, error %v", round, size, total, reader.Len(), err)
		}
		if _, _, err := readRecord(bytes.NewReader(record[:random.IntN(len(record))]), limit); err == nil {
			t.Fatalf("round %d: a cut record was accepted", round)
		}
	}
}

func TestPrintsJoinOnlyWithinAStreamAndCell(t *testing.T) {
	text := func(cell, name, text string) [][]byte {
		return [][]byte{nil, nil, []byte(cell), []byte(name), []byte(text)}
	}
	first := text("1", "stdout", `a"`)
	if joinText(first, text("2", "stdout", "x")) || joinText(first, text("1", "stderr", "x")) ||
		!joinText(first, text("1", "stdout", "b")) || string(first[4]) != `a"b` {
		t.Fatalf("joined to %s", first[4])
	}
}

func TestARingRefusesAnImpossibleCount(t *testing.T) {
	r, files, err := newRing()
	if err != nil {
		t.Fatal(err)
	}
	defer r.close()
	if files[1].Truncate(0) == nil {
		t.Error("the shared memory can be shrunk")
	}
	if err := errors.Join(files[0].Close(), files[1].Close()); err != nil {
		t.Fatal(err)
	}
	r.beforeRead = func() bool { return false }
	r.word(writtenAt).Store(ringBytes + 1)
	if n, err := r.Read(make([]byte, 8)); n != 0 || !errors.Is(err, io.EOF) {
		t.Fatalf("read %d bytes, error %v", n, err)
	}
}
