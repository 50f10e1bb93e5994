package sandbox

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

var leastFolds = flag.Int("folds", 80, "how many folds the test of mappings goes on for")

var foldAll = abi.Fold{SliceBytes: 1 << 30, LeastRunPages: 1}

// A shelf keeps layers in a folder.
type shelf struct {
	t    *testing.T
	dir  string
	live map[string]uint64
}

func newShelf(t *testing.T) *shelf { return &shelf{t: t, dir: t.TempDir()} }

func (sh *shelf) write(size int64, pages io.Reader) (string, *os.File, error) {
	id := rand.Text()
	out := must(os.Create(filepath.Join(sh.dir, id)))(sh.t)
	_, err := io.CopyN(out, pages, size)
	if err = errors.Join(err, out.Close()); err != nil {
		return "", nil, err
	}
	in, err := os.Open(out.Name())
	return id, in, err
}

func (sh *shelf) fold(s *Sandbox, f abi.Fold) abi.Folded {
	sh.t.Helper()
	folded, err := s.Fold(testContext(sh.t), f, sh.write)
	if err != nil {
		sh.t.Fatalf("%v\n%s", err, s.diagnose("").Detail)
	}
	sh.live = folded.Live
	return folded
}

func (sh *shelf) liveBytes() (total uint64) {
	for _, size := range sh.live {
		total += size
	}
	return total
}

func (sh *shelf) checkpoint(s *Sandbox) Saved {
	sh.t.Helper()
	saved := Saved{Dir: sh.t.TempDir(), Layers: map[string]*os.File{}}
	check(sh.t, s.Checkpoint(testContext(sh.t), saved.Dir))
	for id := range sh.live {
		saved.Layers[id] = must(os.Open(filepath.Join(sh.dir, id)))(sh.t)
		sh.t.Cleanup(func() { _ = saved.Layers[id].Close() })
	}
	return saved
}

func savedBytes(t *testing.T, saved Saved) int64 {
	return must(os.Stat(filepath.Join(saved.Dir, "pages.img")))(t).Size()
}

func randomFold(random *mathrand.Rand, live map[string]uint64) abi.Fold {
	f := abi.Fold{
		SliceBytes: 1 << (18 + random.IntN(12)), LeastLayerBytes: uint64(random.IntN(2)) << 17, MostKeptBytes: uint64(random.IntN(3)) << 20,
		LeastRunPages: 1 << random.IntN(4), IsCopy: random.IntN(40) == 0, SparesCopied: random.IntN(2) == 0, MovesNothing: random.IntN(8) == 0,
	}
	for _, id := range slices.Sorted(maps.Keys(live)) {
		if random.IntN(200) < len(live) {
			f.Rewrite = append(f.Rewrite, id)
		}
	}
	return f
}

func TestMappingsBehaveTheSameInLayers(t *testing.T) {
	h, sh := openHost(t, newDataDir(t)), newShelf(t)
	s := startKernel(t, h, "first")
	evaluate(t, s, fmt.Sprintf(`import subprocess
subprocess.run("gcc -O1 -Wall -Werror -pthread -o mappings -x c -".split(), input=%q, text=True, check=True)
def begin(seed): return subprocess.Popen(["./mappings", str(seed), "400"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)`,
		must(os.ReadFile("testdata/mappings.c"))(t)), "0")
	plain := must(h.Restore(testContext(t), "plain", s.Spec(), sh.checkpoint(s)))(t)
	for seed, folds := uint64(1), 0; folds < *leastFolds; seed++ {
		want := evaluate(t, plain, "", fmt.Sprintf("begin(%d).communicate()[0]", seed))
		if len(strings.Fields(want)) != 4 {
			t.Fatalf("seed %d without layers: %s", seed, want)
		}
		random := mathrand.New(mathrand.NewPCG(seed, 0))
		evaluate(t, s, fmt.Sprintf("run = begin(%d)", seed), "0")
		for evaluate(t, s, "", "run.poll()") == "None" {
			for range 6 {
				time.Sleep(time.Duration(random.IntN(10_000)) * time.Microsecond) // a moment for the fold, not a wait
				sh.fold(s, randomFold(random, sh.live))
				folds++
			}
			if random.IntN(8) == 0 {
				next := must(h.Restore(testContext(t), fmt.Sprint("after", folds), s.Spec(), sh.checkpoint(s)))(t)
				check(t, s.Destroy())
				s = next
			}
		}
		if got := evaluate(t, s, "", "run.stdout.read()"); got != want {
			t.Fatalf("seed %d gave %q in layers, and %q without", seed, got, want)
		}
	}
}

func TestAWriteBesideProtectedMemoryLeavesItProtected(t *testing.T) {
	s := startKernel(t, openHost(t, newDataDir(t)), "s")
	evaluate(t, s, `import ctypes, mmap, os
libc, half, noise = ctypes.CDLL(None), 256 << 10, os.open('/dev/urandom', os.O_RDONLY)
def address(data, offset=0): return ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(data, offset)))
def protect(data): assert libc.mprotect(address(data), half, mmap.PROT_READ) == 0
def filled():
    data = mmap.mmap(-1, 2 * half, flags=mmap.MAP_PRIVATE); data[:] = os.urandom(2 * half); return data
def writes(data): return [libc.read(noise, address(data, offset), 1) for offset in (half, half - 1)]
folded, forked = filled(), filled()
protect(forked)
if (child := os.fork()) == 0: os._exit(writes(forked) != [1, -1])`, "0")
	expect(t, s, "os.waitpid(child, 0)[1]", "0")
	newShelf(t).fold(s, foldAll)
	expect(t, s, "protect(folded) or writes(folded)", "[1, -1]")
}

func TestALayerCostsWhatChanged(t *testing.T) {
	h, sh := openHost(t, newDataDir(t)), newShelf(t)
	s := startKernel(t, h, "parent")
	evaluate(t, s, `import mmap, os, re, zlib
data = mmap.mmap(-1, 96 << 20, flags=mmap.MAP_PRIVATE)
for at in range(0, len(data), 1 << 20): data[at:at + (1 << 20)] = os.urandom(1 << 20)
def available(): return int(re.search(r'MemAvailable: +(\d+)', open('/proc/meminfo').read())[1]) >> 10
def free(): return os.sysconf('SC_AVPHYS_PAGES') >> 8
before = available(), free(), zlib.crc32(data)`, "0")
	ownBytes := must(s.Usage())(t).MemoryBytes
	sh.fold(s, foldAll)
	if sh.liveBytes() < 96<<20 {
		t.Fatalf("%d bytes are in layers", sh.liveBytes())
	}
	if freed := ownBytes - must(s.Usage())(t).MemoryBytes; freed < 90<<20 {
		t.Errorf("the fold freed %d bytes", freed)
	}
	expect(t, s, "(abs(available() - before[0]) < 48, abs(free() - before[1]) < 48, zlib.crc32(data) == before[2])", "(True, True, True)")

	// A write to each megabyte makes gVisor copy it all, and one page of each is new.
	evaluate(t, s, "for at in range(0, len(data), 1 << 20): data[at] ^= 1\nwanted = zlib.crc32(data); available()", "0")
	sh.fold(s, abi.Fold{SliceBytes: 1 << 30, LeastLayerBytes: 1 << 30, MostKeptBytes: 1 << 30, LeastRunPages: 1})
	evaluate(t, s, "available()", "0") // which makes gVisor count the layers as its own
	sh.fold(s, abi.Fold{SliceBytes: 1 << 30, LeastLayerBytes: 1 << 30, MostKeptBytes: 1 << 30, LeastRunPages: 1})
	saved := sh.checkpoint(s)
	if size := savedBytes(t, saved); len(saved.Layers) != 1 || size > 24<<20 {
		t.Errorf("the checkpoint has %d bytes and %d layers", size, len(saved.Layers))
	}

	fork := must(h.Restore(testContext(t), "fork", s.Spec(), saved))(t)
	evaluate(t, s, "data[:8 << 20] = bytes(8 << 20)", "0")
	expect(t, fork, "zlib.crc32(data) == wanted", "True")
	evaluate(t, fork, "data.close()", "0")
	if sh.fold(fork, foldAll); sh.liveBytes() > 90<<20 {
		t.Errorf("%d bytes are in use after the data was freed", sh.liveBytes())
	}
	expect(t, s, "(data[:8 << 20].count(0), any(data[8 << 20:]))", fmt.Sprintf("(%d, True)", 8<<20))
}

func TestMemoryInLayersCountsTowardTheLimit(t *testing.T) {
	h, sh := openHost(t, newDataDir(t)), newShelf(t)
	s := startKernel(t, h, "s")
	evaluate(t, s, `import resource
resource.setrlimit(resource.RLIMIT_RSS, (1 << 40, 1 << 40))
def fits(megabytes):
    try: return bool(b'x' * (megabytes << 20))
    except MemoryError: return False
data = b'x' * (170 << 20)`, "0")
	expect(t, s, "(fits(150), fits(30))", "(False, True)")
	sh.fold(s, foldAll)
	expect(t, s, "(fits(150), fits(30))", "(False, True)")
	evaluate(t, s, "del data", "0")
	expect(t, s, "fits(170)", "True")
}

func TestAFailedFoldChangesNothing(t *testing.T) {
	h, sh := openHost(t, newDataDir(t)), newShelf(t)
	s := startKernel(t, h, "s")
	evaluate(t, s, "import os, zlib; data = os.urandom(8 << 20); wanted = zlib.crc32(data)", "0")
	for name, write := range map[string]LayerWriter{
		"no space left": func(int64, io.Reader) (string, *os.File, error) { return "", nil, syscall.ENOSPC },
		"quota exceeded": func(size int64, pages io.Reader) (string, *os.File, error) {
			_, err := io.CopyN(io.Discard, pages, size)
			return "", nil, errors.Join(err, syscall.EDQUOT)
		},
		"in place of": func(size int64, pages io.Reader) (string, *os.File, error) {
			id, file, err := sh.write(size, pages)
			return id, file, errors.Join(err, os.Truncate(file.Name(), 4096))
		},
	} {
		if _, err := s.Fold(testContext(t), foldAll, write); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("a fold gave %v, which should say %q", err, name)
		}
		expect(t, s, "zlib.crc32(data) == wanted", "True")
	}
	if sh.fold(s, foldAll); len(sh.live) != 1 {
		t.Errorf("the sandbox has the layers %v", sh.live)
	}

	// The Sentry has the layer only for reading.
	descriptors := must(filepath.Glob(procPath(s.sentry.pid, "fd/*")))(t)
	descriptors = slices.DeleteFunc(descriptors, func(path string) bool { target, _ := os.Readlink(path); return !strings.HasPrefix(target, sh.dir) })
	if len(descriptors) != 1 {
		t.Fatalf("the Sentry has %d descriptors of layers", len(descriptors))
	}
	info := strings.Fields(readHead(strings.Replace(descriptors[0], "/fd/", "/fdinfo/", 1), 1<<10))
	if flags := must(strconv.ParseUint(info[slices.Index(info, "flags:")+1], 8, 32))(t); flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		t.Errorf("it is open with the flags %o", flags)
	}

	saved := sh.checkpoint(s)
	for _, layers := range []map[string]*os.File{nil, {rand.Text(): slices.Collect(maps.Values(saved.Layers))[0]}} {
		if _, err := h.Restore(testContext(t), "without", s.Spec(), Saved{saved.Dir, layers}); err == nil || !strings.Contains(err.Error(), "layer") {
			t.Errorf("a restore without its layer gave %v", err)
		}
	}
}
