package limits

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/wire"
)

var epoch = time.Unix(1e9, 0)

func TestOutputStaysWithinItsSizeAndItsRate(t *testing.T) {
	l := &policy.Limits{OutputBytes: 10_000, OutputBytesPerSecond: 1000}
	for seed := range uint64(50) {
		random, now, m := rand.New(rand.NewPCG(seed, 0)), epoch, &Meter{}
		inCell, total, hits := 0, 0, map[string]bool{}
		for range 2000 {
			now = now.Add(time.Duration(random.IntN(200)) * time.Millisecond)
			if random.IntN(300) == 0 {
				m.BeginCell()
				inCell = 0
			}
			size := 1 + random.IntN(500)
			if hit := m.AdmitMessage(l, size, size, now); hit != nil {
				hits[hit.Name] = true
				continue
			}
			inCell, total = inCell+size, total+size
			if allowed := 1000*(now.Sub(epoch).Seconds()+burstSeconds) + 500; inCell > 10_000 || float64(total) > allowed {
				t.Fatalf("seed %d: %d bytes in a cell, and %d of %.0f in all", seed, inCell, total, allowed)
			}
		}
		if !hits["output_size"] || !hits["output_rate"] || total < 10_000 {
			t.Fatalf("seed %d: %d bytes passed, and the limits met were %v", seed, total, hits)
		}
	}
}

func TestEachWarningComesOnce(t *testing.T) {
	l, m := &policy.Limits{CPUs: 0.5, MemoryBytes: 100}, &Meter{}
	var got []string
	for second, memory := range []int64{50, 85, 75, 90, 60, 85, 85, 85, 85, 85} {
		usage := Usage{CPU: time.Duration(second) * time.Second / 2, MemoryBytes: memory}
		for _, hit := range m.Sample(l, usage, 2, epoch.Add(time.Duration(second)*time.Second)) {
			got = append(got, hit.Name)
		}
	}
	if want := []string{"", "cpus", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyAQuietSessionIsSavedOrSleeps(t *testing.T) {
	later := epoch.Add(time.Minute)
	for name, c := range map[string]struct {
		event         func(*Meter)
		saves, sleeps bool
	}{
		"nothing":         {func(*Meter) {}, true, true},
		"a hold":          {func(m *Meter) { m.Holds++ }, false, false},
		"work":            {func(m *Meter) { m.sample(Usage{CPU: 30 * time.Second}, later) }, false, false},
		"a little CPU":    {func(m *Meter) { m.sample(Usage{CPU: time.Second}, later) }, true, true},
		"traffic":         {func(m *Meter) { m.SampleNetwork(0, 1, later) }, false, false},
		"a connection":    {func(m *Meter) { m.SampleNetwork(1, 0, later) }, false, true},
		"a save":          {func(m *Meter) { m.BeginSave(); m.Saved(epoch, epoch, nil) }, false, true},
		"a slow save":     {func(m *Meter) { m.Saved(epoch, epoch.Add(2*time.Second), nil); m.BeginCell() }, false, true},
		"a failed one":    {func(m *Meter) { m.Saved(epoch, epoch.Add(time.Second), errors.New("full")) }, false, false},
		"an old failure":  {func(m *Meter) { m.Saved(epoch, epoch.Add(-time.Second), errors.New("full")) }, true, true},
		"a fresh sandbox": {func(m *Meter) { m.Restarted(later) }, false, false},
	} {
		m := &Meter{}
		m.sample(Usage{}, epoch)
		m.BeginCell()
		c.event(m)
		if saves, sleeps := m.MaySave(epoch, time.Second, true, later), m.MaySleep(epoch, time.Second, later); saves != c.saves || sleeps != c.sleeps {
			t.Errorf("after %s it is saved: %v, and sleeps: %v", name, saves, sleeps)
		}
	}
}

func TestStreamsHoldBackOnlyASaveThatWouldCutThem(t *testing.T) {
	m, later := &Meter{}, epoch.Add(time.Minute)
	m.BeginCell()
	m.SampleNetwork(1, 0, epoch)
	if m.Holds++; m.MaySave(epoch, time.Second, true, later) || !m.MaySave(epoch, time.Second, false, later) {
		t.Error("it goes by something else")
	}
}

func TestWhatHappensDuringASaveCountsAsAfterIt(t *testing.T) {
	m := &Meter{}
	m.BeginSave()
	m.Stir()
	if m.Saved(epoch, epoch, nil); !m.IsUnsaved {
		t.Error("it counts as saved")
	}
}

func TestMemoryInLayersCountsTowardTheWarning(t *testing.T) {
	hits := (&Meter{}).Sample(&policy.Limits{MemoryBytes: 100}, Usage{MemoryBytes: 10, LayerBytes: 80}, 1, epoch)
	if len(hits) != 1 || !strings.Contains(hits[0].Text, "90%") {
		t.Errorf("it gave %v", hits)
	}
}

func TestOnlySlowCapturesInARowSlowThePace(t *testing.T) {
	var p Pace
	for i, c := range []struct{ capture, ran, wait time.Duration }{
		{3 * time.Second, 0, quietTime}, {2 * time.Second, 0, 10 * time.Second}, {2 * time.Second, 9 * time.Second, 10 * time.Second},
		{2 * time.Second, 10 * time.Second, 0}, {100 * time.Millisecond, 0, quietTime},
	} {
		p.Captured(time.Time{}, time.Time{}.Add(c.capture))
		if p.CellEnded(c.ran, epoch); p.Due().Sub(epoch) != c.wait {
			t.Errorf("point %d is due after %v, and not %v", i, p.Due().Sub(epoch), c.wait)
		}
	}
}

func TestASeatCountsUntilItIsLeft(t *testing.T) {
	r := &Room{BudgetBytes: NewcomerBytes, Memory: func() (int64, int64) { return 1 << 30, 1 << 30 }}
	first, second, stranger := &Seat{Tenant: "a"}, &Seat{Tenant: "a"}, &Seat{Tenant: "b"}
	fits := func(s *Seat, onOtherNodes int64) bool {
		_, fits := r.Reserve(s, 60, onOtherNodes, 100)
		return fits
	}
	if fitsAtFirst := fits(first, 0); !fitsAtFirst || !fits(first, 0) || !fits(stranger, 0) || fits(second, 0) {
		t.Error("a quota is not the tenant's own")
	}
	if r.Admit(first); r.Unmeasured(first) != NewcomerBytes || r.IsShort() {
		t.Error("a starting session is not counted once")
	}
	if r.Admit(stranger); !r.IsShort() {
		t.Error("a burst of starts doesn't see its own memory")
	}
	r.Leave(first, true)
	if fits(first, 0); r.Unmeasured(first) != 0 || fits(second, 50) || !fits(second, 0) {
		t.Error("a closed session still holds its seat, or other nodes don't count")
	}
}

func TestAnErrorNamesItsLimit(t *testing.T) {
	l := &policy.Limits{Processes: 8, DiskBytes: 1 << 20}
	for _, c := range []struct{ value, traceback, want string }{
		{"Resource temporarily unavailable", "os.fork()", "processes"},
		{"Resource temporarily unavailable", "fcntl.flock(f)", ""},
		{"No space left on device", "", "disk"},
		{"Too many open files", "", ""}, // there is no such limit
		{"boom", "print('No space left on device')", ""},
	} {
		got := ""
		for _, hit := range Diagnose(l, wire.New(wire.IOPub, "error", "", nil, map[string]any{"evalue": c.value, "traceback": []string{c.traceback}})).Hits {
			got += hit.Name
		}
		if got != c.want {
			t.Errorf("%+v names %q", c, got)
		}
	}
}
