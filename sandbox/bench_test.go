package sandbox

import (
	"testing"
	"time"
)

// BenchmarkLifeCycle times each step for a stock ipykernel with pandas imported.
func BenchmarkLifeCycle(b *testing.B) {
	h := openHost(b, newDataDir(b))
	template, image := startKernel(b, h, "template"), b.TempDir()
	evaluate(b, template, "import pandas", "0")
	check(b, template.Checkpoint(b.Context(), image))
	check(b, template.Destroy())

	spent := map[string]time.Duration{}
	timed := func(step string, do func()) {
		start := time.Now()
		do()
		spent[step] += time.Since(start)
	}
	for b.Loop() {
		var s *Sandbox
		timed("restore", func() { s = must(h.Restore(b.Context(), "clone", template.Spec(), Saved{Dir: image}))(b) })
		timed("first-cell", func() { expect(b, s, "1 + 1", "2") })
		timed("checkpoint", func() { check(b, s.Checkpoint(b.Context(), b.TempDir())) })
		timed("destroy", func() { check(b, s.Destroy()) })
	}
	for step, total := range spent {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), step+"-ms")
	}
}
