package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// derive mixes runs of base, some slightly changed, with zeros, text and noise, and ends at any byte.
func derive(source *rand.ChaCha8, base []byte) (data []byte) {
	random := rand.New(source)
	for range 1 + random.IntN(12) {
		first := random.IntN(len(base)/pageSize) * pageSize
		data = append(data, base[first:min(first+random.IntN(200)*pageSize, len(base)/pageSize*pageSize)]...)
		switch random.IntN(4) {
		case 3:
			for range min(len(data), 50) {
				data[random.IntN(len(data))]++
			}
		case 0:
			data = append(data, make([]byte, random.IntN(600)*pageSize)...)
		case 1:
			data = append(data, prose(source, random.IntN(40)*pageSize)...)
		case 2:
			data = append(data, noise(source, random.IntN(30)*pageSize)...)
		}
	}
	return append(data, base[:pageSize+random.IntN(2)*random.IntN(pageSize)]...)
}

func TestPackedSnapshotsRoundTrip(t *testing.T) {
	packed := 0
	for seed := range byte(8) {
		source := seeded(seed)
		s := open(t, t.TempDir())
		template := image{pagesName: noise(source, segmentSize+int(seed)*1500)}
		child := image{pagesName: derive(source, template[pagesName]), "empty": {}, "new": prose(source, 5000)}
		grandchild := image{pagesName: derive(source, slices.Concat(child[pagesName], make([]byte, pageSize)))}
		save(t, s, "template", "", template)
		save(t, s, "child", "template", child)
		save(t, s, "grandchild", "child", grandchild)
		must(t, errors.Join(s.Pack(t.Context(), "child"), s.Pack(t.Context(), "grandchild"), s.Close()))
		s = open(t, s.dir)
		wantImage(t, s, "grandchild", grandchild)
		wantImage(t, s, "child", child)
		wantTidy(t, s)
		if isPacked(s, "child") && isPacked(s, "grandchild") {
			packed++
		}
	}
	if packed < 6 {
		t.Fatalf("only %d of 8 families were packed", packed)
	}
}

func TestPackingKeepsOnlyNewPages(t *testing.T) {
	s := open(t, t.TempDir())
	saveFamily(t, s, 700, true)
	if info, _ := s.Get("session"); info.Bytes > pageSize/2 {
		t.Fatalf("one new page of text takes %d bytes", info.Bytes)
	}
}

func TestSlightlyChangedPagesCostLittle(t *testing.T) {
	s := open(t, t.TempDir())
	template, session := family(300)
	random := rand.New(seeded(6))
	for page := range 302 {
		session[pagesName][page*pageSize+random.IntN(pageSize)]++
	}
	save(t, s, "template", "", template)
	save(t, s, "session", "template", session)
	must(t, s.Pack(t.Context(), "session"))
	if info, _ := s.Get("session"); info.Bytes > 2*pageSize {
		t.Fatalf("302 changed bytes take %d", info.Bytes)
	}
	wantImage(t, s, "session", session)
}

func TestPagesWithEqualChecksumsAreToldApart(t *testing.T) {
	page := noise(seeded(3), pageSize)
	twin := slices.Clone(page)
	// Adding the CRC's own polynomial keeps the checksum.
	for i, b := range []byte{0xf1, 0x76, 0xec, 0x05, 0x01} {
		twin[i] ^= b
	}
	if checksum(page) != checksum(twin) {
		t.Fatal("the pages do not collide")
	}
	s := open(t, t.TempDir())
	session := image{pagesName: slices.Concat(twin, page, page)}
	save(t, s, "template", "", image{pagesName: page})
	save(t, s, "session", "template", session)
	must(t, s.Pack(t.Context(), "session"))
	if !isPacked(s, "session") {
		t.Fatal("the session was left plain")
	}
	wantImage(t, s, "session", session)
}

func TestMalformedRecordsAreRefused(t *testing.T) {
	encoder, err := newRecordEncoder()
	must(t, err)
	source := seeded(4)
	segment := slices.Concat(prose(source, pageSize), make([]byte, pageSize), prose(source, 100))
	record, err := encoder.encode(segment, &pageFinder{})
	must(t, err)
	for length := range len(record) {
		wantError(t, decodeRecord(segment, record[:length], nil), ErrDamaged)
	}
	random := rand.New(source)
	for range 3000 {
		changed := slices.Clone(record)
		changed[random.IntN(16)] = byte(random.Uint32())
		if err := decodeRecord(segment, changed, nil); err != nil && !errors.Is(err, errBaseDiffers) {
			wantError(t, err, ErrDamaged)
		}
	}
}

func TestWhatStaysPlain(t *testing.T) {
	s := open(t, t.TempDir())
	template, session := family(8)
	save(t, s, "template", "", template)
	save(t, s, "baseless", "", session)
	unrelated := image{pagesName: noise(seeded(5), 40*pageSize)}
	save(t, s, "noise", "template", unrelated)
	for _, id := range []string{"baseless", "noise"} {
		must(t, s.Pack(t.Context(), id))
	}
	must(t, s.Close())
	s = open(t, s.dir)
	for id, e := range s.entries {
		if isPacked(s, id) || e.packableLocked() {
			t.Errorf("%s is packed, or would be tried again", id)
		}
	}
	wantImage(t, s, "noise", unrelated)
	wantTidy(t, s)
	huge := entry{manifest: &manifest{Form: formPlain, Base: "template", Files: []file{{Size: maxPackedBytes + 1}}}}
	if huge.packableLocked() {
		t.Error("a very large snapshot would be packed")
	}
}

func TestLargeNoiseIsOnlySampled(t *testing.T) {
	s := open(t, t.TempDir())
	const segments = 3 * sampleSegments
	save(t, s, "noise", "", image{pagesName: bytes.Repeat(noise(seeded(7), segmentSize), segments)})
	read := 0
	_, err := new(packer).pack(t.Context(), s.entries["noise"].manifest.Files, &packPlan{
		plainDir: s.path("noise", plainName), baseDir: t.TempDir(), outDir: s.scratchPath(),
		room: segments * segmentSize * 2 / 3, pause: func() { read++ },
	})
	wantError(t, err, errNoGain)
	if read != sampleSegments {
		t.Fatalf("read %d segments before giving up", read)
	}
}

func TestBackgroundPacksAndResumes(t *testing.T) {
	s := openWith(t, t.TempDir(), Options{PackDelay: time.Hour})
	session := saveFamily(t, s, 8, false)
	if id, wait := s.takeDue(); id != "" || wait <= 0 {
		t.Fatalf("%q is due in %v, before its delay", id, wait)
	}
	must(t, s.Close())

	s = openWith(t, s.dir, Options{PackDelay: time.Millisecond})
	eventually(t, "the earlier snapshot is packed", func() bool { return isPacked(s, "session") })
	save(t, s, "later", "template", session)
	eventually(t, "the later snapshot is packed", func() bool { return isPacked(s, "later") })
	wantImage(t, s, "later", session)
	wantTidy(t, s)
}

func TestRemoveAndCloseCancelPacking(t *testing.T) {
	for name, end := range map[string]func(*Store) error{
		"Remove": func(s *Store) error { return s.Remove("grandchild") },
		"Close":  (*Store).Close,
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir())
			session := saveFamily(t, s, 8, true)
			save(t, s, "grandchild", "session", session)
			// The pack waits for its base, which is not rebuilt until the pack has ended.
			started, ended := make(chan struct{}), make(chan struct{})
			s.step = func(name string) error {
				if name == "rebuilding" {
					close(started)
					<-ended
				}
				return nil
			}
			var packErr error
			go func() { packErr = s.Pack(t.Context(), "grandchild"); close(ended) }()
			<-started
			must(t, end(s))
			<-ended
			if packErr == nil || has(s, "grandchild") != (name == "Close") {
				t.Fatalf("pack gave %v, and left %+v", packErr, s.List())
			}
		})
	}
}

func TestPackingSparesACheckedOutFolder(t *testing.T) {
	s := open(t, t.TempDir())
	session := saveFamily(t, s, 8, false)
	dir, release, err := s.Checkout(t.Context(), "session")
	must(t, err)
	must(t, s.Pack(t.Context(), "session"))
	if !holds(dir, session) || s.Usage() != treeSize(s.dir) {
		t.Fatal("the plain files are gone or uncounted")
	}
	release()
	if _, err := os.Stat(filepath.Join(dir, pagesName)); err == nil {
		t.Fatal("the plain files outlast their checkout")
	}
	wantImage(t, s, "session", session)
	wantTidy(t, s)
}

func TestConcurrentCheckoutsShareOneRebuild(t *testing.T) {
	s := open(t, t.TempDir())
	session := saveFamily(t, s, 300, true)
	impatient, giveUp := context.WithCancel(t.Context())
	var rebuilds atomic.Int32
	started, proceed := make(chan struct{}, 9), make(chan struct{})
	s.step = func(string) error { rebuilds.Add(1); started <- struct{}{}; <-proceed; return nil }
	first := make(chan error)
	go func() { _, _, err := s.Checkout(impatient, "session"); first <- err }()
	<-started
	var forks sync.WaitGroup
	for range 8 {
		forks.Go(func() {
			dir, release, err := s.Checkout(t.Context(), "session")
			if err != nil || !holds(dir, session) {
				t.Errorf("a fork got other content, or %v", err)
				return
			}
			release()
		})
	}
	eventually(t, "all are waiting", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.entries["session"].users == 9
	})
	giveUp()
	wantError(t, <-first, context.Canceled)
	close(proceed)
	forks.Wait()
	if n := rebuilds.Load(); n != 1 {
		t.Fatalf("rebuilt %d times", n)
	}
	wantTidy(t, s)
}

func TestRandomConcurrentUse(t *testing.T) {
	s := openWith(t, t.TempDir(), Options{PackDelay: time.Microsecond})
	template, session := family(20)
	save(t, s, "template", "", template)
	var callers sync.WaitGroup
	for seed := range byte(6) {
		callers.Go(func() {
			random := rand.New(seeded(seed))
			for range 150 {
				id := fmt.Sprint(random.IntN(3))
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1)<<(14+random.IntN(20)))
				var err error
				switch random.IntN(8) {
				case 0, 1:
					_, err = s.Save(ctx, Draft{ID: id, Base: "template"}, session.write)
				case 2:
					err = s.Remove(id)
				case 3:
					err = s.Pack(ctx, id)
				case 4:
					_, err = s.Attachment(id)
				default:
					dir, release, checkoutErr := s.Checkout(ctx, id)
					if err = checkoutErr; err == nil {
						if !holds(dir, session) {
							t.Errorf("%s differs from what was saved", id)
						}
						release()
					}
				}
				cancel()
				expected := []error{nil, ErrExists, ErrNotFound, context.Canceled, context.DeadlineExceeded}
				if !slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }) {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	for _, id := range []string{"0", "1", "2", "template"} {
		eventually(t, id+" is removed", func() bool { return s.Remove(id) == nil && !has(s, id) })
	}
	wantTidy(t, s)
}
