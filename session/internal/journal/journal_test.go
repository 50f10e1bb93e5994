package journal

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readAll(j *Journal, limit int) (payloads [][]byte) {
	for _, segment := range j.Segments() {
		for at := segment.Start; at < segment.End; {
			entries, err := j.Read(segment, at, limit)
			for _, entry := range entries {
				payloads, at = append(payloads, entry.Payload), entry.End
			}
			if errors.Is(err, ErrDamaged) {
				break
			}
			must(0, err)
		}
	}
	return payloads
}

func TestKeepsExactlyWhatPrecedesDamage(t *testing.T) {
	for seed := range uint64(15) {
		random, dir := rand.New(rand.NewPCG(seed, 1)), t.TempDir()
		var want []Entry
		for range 5 {
			j := must(Open(dir))
			if !slices.EqualFunc(readAll(j, 1+random.IntN(200)), want, func(p []byte, e Entry) bool { return bytes.Equal(p, e.Payload) }) {
				t.Fatalf("seed %d: the journal differs from the %d entries wanted", seed, len(want))
			}
			for range 1 + random.IntN(8) {
				if random.IntN(4) == 0 {
					j.Seal()
				}
				payload := bytes.Repeat([]byte{byte(1 + random.IntN(255))}, 1+random.IntN(50))
				want = append(want, Entry{payload, must(j.Write([][]byte{payload}))})
			}
			segments := j.Segments()
			last := segments[len(segments)-1]
			if old := pickTrimmed(random, segments); old > 0 {
				must(0, j.Trim(old))
				want = slices.DeleteFunc(want, func(e Entry) bool { return e.End <= old })
			}
			must(0, j.Close())

			data := must(os.ReadFile(j.path(last.number())))
			at := headerBytes + random.IntN(len(data)-headerBytes)
			switch random.IntN(3) {
			case 0:
				at = random.IntN(len(data))
				data = data[:at]
			case 1:
				data[at] ^= 1 << random.IntN(8)
			case 2:
				clear(data[at:])
			}
			must(0, os.WriteFile(j.path(last.number()), data, 0o600))
			want = slices.DeleteFunc(want, func(e Entry) bool { return e.End > last.Start && offset(e.End) > int64(at) })
		}
	}
}

func pickTrimmed(random *rand.Rand, segments []Segment) uint64 {
	if i := random.IntN(2 * len(segments)); i < len(segments)-1 {
		return segments[i].End
	}
	return 0
}

func TestTrimSparesTheOpenSegment(t *testing.T) {
	j := must(Open(t.TempDir()))
	defer func() { must(0, j.Close()) }()
	must(j.Write([][]byte{make([]byte, segmentBytes)}))
	must(0, j.Trim(must(j.Write([][]byte{[]byte("kept")}))))
	if got := readAll(j, 1); len(got) != 1 || string(got[0]) != "kept" {
		t.Fatalf("%d entries are left", len(got))
	}
}

func TestOpenRefusals(t *testing.T) {
	dir := t.TempDir()
	refused := func(want string) {
		t.Helper()
		if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want an error with %q", err, want)
		}
	}
	j := must(Open(dir))
	must(j.Write([][]byte{{1}}))
	refused("another gateway")
	must(0, j.Close())
	for at, want := range map[int]string{11: "version 3", 12: "damaged header"} {
		data := appendFrame(encodeHeader(j.feed), []byte{1})
		data[at] ^= 2
		must(0, os.WriteFile(j.path(1), data, 0o600))
		refused(want)
	}
}
