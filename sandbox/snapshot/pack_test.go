package snapshot

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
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
	for seed := range byte(8) {
		source := seeded(seed)
		s := open(t, t.TempDir())
		template := image{pagesName: noise(source, segmentSize+int(seed)*pageSize)}
		child := image{pagesName: derive(source, template[pagesName]), "empty": {}, "new": prose(source, 5000)}
		saveTemplate(t, s, template)
		save(t, s, "child", "template", child)
		must(t, errors.Join(s.Pack(t.Context(), "child"), s.Remove("template"), s.Close()))
		s = open(t, s.dir)
		wantImage(t, s, "child", child)
		wantTidy(t, s)
		if !isPacked(s, "child") {
			t.Fatalf("seed %d was left plain", seed)
		}
	}
}

func TestAFamilyStoresItsFilesOnce(t *testing.T) {
	const inline, size = maxInlineSegments * segmentSize, 3 * maxInlineSegments * segmentSize
	s, source := open(t, t.TempDir()), seeded(8)
	files, saved := noise(source, size), map[string]image{}
	for i := range 4 {
		id := fmt.Sprint(i)
		files[size-i*segmentSize-1]++
		saved[id] = image{pagesName: slices.Concat(noise(source, inline+i*5*pageSize), files)} // memory comes first, and moves them
		_, err := s.Save(t.Context(), Draft{ID: id, Family: "f"}, saved[id].write)
		must(t, errors.Join(err, s.Pack(t.Context(), id)))
	}
	if most := int64(size + 4*(inline+segmentSize)); s.Usage() > most {
		t.Errorf("four snapshots take %d bytes, and should take %d at most", s.Usage(), most)
	}
	must(t, errors.Join(s.Remove("0"), s.Remove("2"), s.Close()))
	s = open(t, s.dir)
	for _, id := range []string{"1", "3"} {
		wantImage(t, s, id, saved[id])
		must(t, s.Remove(id))
	}
	if wantTidy(t, s); s.Usage() != 0 {
		t.Errorf("%d bytes are left", s.Usage())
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
	saveTemplate(t, s, template)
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
	saveTemplate(t, s, image{pagesName: page})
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
	_, err = encoder.sort(segment, &pageFinder{})
	must(t, err)
	record := encoder.encode()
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
	_, session := family(8)
	save(t, s, "alone", "", session)
	if must(t, s.Pack(t.Context(), "alone")); isPacked(s, "alone") {
		t.Error("a snapshot without a family was packed")
	}
	huge := &entry{manifest: &manifest{Form: formPlain, Family: "f", Files: []file{{Size: maxNewestPackedBytes + 1}}}}
	if s.isPackableLocked(huge) {
		t.Error("a very large snapshot would be packed while it is the newest")
	}
	if save(t, s, "f", "none", session); !s.isPackableLocked(huge) {
		t.Error("a very large snapshot would stay plain beside a newer one")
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
		"Remove": func(s *Store) error { return s.Remove("session") },
		"Close":  (*Store).Close,
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir())
			saveFamily(t, s, 8, false)
			// The pack waits for its template's layer until it is cancelled.
			info, _ := s.Get("template")
			checking := &s.layers[info.Layers[0].ID].checking
			checking.Lock()
			packed := make(chan error)
			go func() { packed <- s.Pack(t.Context(), "session") }()
			var job *packJob
			eventually(t, "the pack has begun", func() bool {
				s.mu.Lock()
				defer s.mu.Unlock()
				if job = s.entries["session"].job; job != nil {
					cancel := job.cancel
					job.cancel = func() { cancel(); checking.Unlock() }
				}
				return job != nil
			})
			if name == "Close" {
				context.AfterFunc(s.ctx, job.cancel)
			}
			must(t, end(s))
			if err := <-packed; err == nil || has(s, "session") != (name == "Close") {
				t.Fatalf("pack gave %v, and left %+v", err, s.List())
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
	saveTemplate(t, s, template)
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
					_, err = s.Save(ctx, Draft{ID: id, Template: "template", Family: "f"}, session.write)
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

func TestASnapshotThatIsPackedFirstIsWholeOrAbsent(t *testing.T) {
	for _, failing := range []string{"published", "packed", "manifest written", "manifest replaced", "none"} {
		s := open(t, t.TempDir())
		template, session := family(8)
		saveTemplate(t, s, template)
		s.step = func(name string) error {
			if name == failing {
				return syscall.ENOSPC
			}
			return nil
		}
		info, err := s.Save(t.Context(), Draft{ID: "session", Template: "template", Family: "f", PacksFirst: true}, session.write)
		if failing == "none" {
			must(t, err)
			wantImage(t, s, "session", session)
		} else {
			wantError(t, err, ErrDiskFull)
		}
		if wantTidy(t, s); has(s, "session") != (err == nil) || info.Packed != (err == nil) {
			t.Errorf("failing at %s left %+v", failing, s.List())
		}
	}
}
