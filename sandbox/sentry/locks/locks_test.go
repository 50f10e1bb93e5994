package locks

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
)

func TestWithoutLeavesExactlyTheUncoveredBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func() (spans []span, bytes uint64) {
		for end := uint64(0); end < 40; {
			start := end + random.Uint64N(6)
			end = start + 1 + random.Uint64N(12)
			spans, bytes = append(spans, span{LockRange: lock.LockRange{Start: start, End: end}}), bytes|(1<<end-1<<start)
		}
		return spans, bytes
	}
	for range 2000 {
		spans, held := some()
		others, kept := some()
		var got uint64
		for _, r := range without(spans, others) {
			if got |= 1<<r.End - 1<<r.Start; r.Start >= r.End {
				t.Fatalf("%v without %v has %v, which the host would take for all that follows", spans, others, r)
			}
		}
		if got != held&^kept {
			t.Fatalf("%v without %v is %v", spans, others, without(spans, others))
		}
	}
}

func TestFamiliesGoByName(t *testing.T) {
	want := map[string][]string{
		"a.db":     {"a.db", "a.db", "a.db-shm", "a.db-wal", "a.db.lock", "a.db.lock.1"},
		"a.dbx":    {"a.dbx"},
		"b.db-wal": {"b.db-wal"},
		"a.db-d/x": {"a.db-d/x", "a.db-d/x.wal"},
		"d/.lock":  {"d/.lock"},
	}
	var paths []string
	for _, family := range want {
		paths = append(paths, family...)
	}
	got := families(paths, func(path string) string { return path })
	for _, family := range got {
		slices.Sort(family)
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAWALIndexServesOneMachineAtATime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.db-shm")
	on := func(machine uint64) hostFile {
		f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = f.Close() })
		return hostFile{fd: int(f.Fd()), machine: firstMachineByte + machine}
	}
	expect := func(h hostFile, isWrite bool, want error) {
		t.Helper()
		err := h.lock(span{wholeFile, isWrite}, true)
		if !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
		if err != nil {
			h.unlockAll()
		}
	}
	first, neighbour, below, above := on(5), on(5), on(4), on(6)
	expect(first, false, nil)
	expect(neighbour, true, unix.EAGAIN)
	expect(neighbour, false, nil)
	expect(below, false, errOtherMachine)
	first.unlockAll()
	neighbour.unlock(lock.LockRange{Start: 1, End: lock.LockEOF})
	expect(above, false, errOtherMachine)
	neighbour.unlockAll()
	expect(above, true, nil)
}
