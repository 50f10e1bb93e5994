package sandbox

import (
	"fmt"
	"strings"
	"testing"
)

func TestLockNoticesAreBoundedAndGivenOnce(t *testing.T) {
	s := &Sandbox{record: record{Spec: Spec{Options: Options{Mounts: workspace}}}}
	if got := s.LockNotices(); len(got) != 1 || got[0] != noSharedLocks {
		t.Errorf("a sandbox of the first release is told %q", got)
	}
	for n := range 100 {
		if s.locks.keep(fmt.Appendf(nil, "W0101 1 calls.go:1] cellblock lock: node %q\n", fmt.Sprint(n/2, "\x1b\n", strings.Repeat("x", 5000)))) {
			t.Fatal("a report was kept as a cause of death")
		}
	}
	got := s.LockNotices()
	if len(got) != maxLockNotices || !strings.HasPrefix(got[1], `"/workspace/1\x1b\nxx`) || len(got[1]) > 1000 || s.LockNotices() != nil {
		t.Errorf("the notices are %q", got)
	}
}
