package snapshot

import (
	"testing"
	"time"
)

// BenchmarkLifecycle times each step in a snapshot's life, beside a bare write
// of the same files.
func BenchmarkLifecycle(b *testing.B) {
	template, session := family(24_000)
	s := open(b, b.TempDir())
	saveTemplate(b, s, template)
	time.Sleep(timestampGrain) // as for any template in use
	must(b, tryCheckout(b, s, "template"))

	totals := map[string]time.Duration{}
	var start time.Time
	lap := func(name string) {
		totals[name] += time.Since(start)
		start = time.Now()
	}
	for b.Loop() {
		start = time.Now()
		plain, err := s.Save(b.Context(), Draft{ID: "session", Template: "template", Family: "f"}, func(dir string) error {
			defer lap("bare-write")
			return session.write(dir)
		})
		must(b, err)
		lap("save")
		must(b, tryCheckout(b, s, "template"))
		lap("checkout-template")
		must(b, tryCheckout(b, s, "session"))
		lap("checkout-plain")
		must(b, s.Pack(b.Context(), "session"))
		lap("pack")
		wantTidy(b, s)
		start = time.Now()
		must(b, tryCheckout(b, s, "session"))
		lap("checkout-packed")

		packed, _ := s.Get("session")
		b.ReportMetric(float64(plain.Bytes)/1e6, "plain-MB")
		b.ReportMetric(float64(packed.Bytes)/1e6, "packed-MB")
		must(b, s.Remove("session"))
		wantTidy(b, s)
	}
	for name, total := range totals {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), name+"-ms")
	}
}
