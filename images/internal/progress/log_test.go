package progress

import (
	"strings"
	"testing"
)

func TestLogBoundsAndDisarmsLines(t *testing.T) {
	log := &Log{OnLine: func(string) {}}
	_, _ = log.Write([]byte("a\x1b[2Jb\n" + strings.Repeat("x", 3*maxLineBytes)))
	if len(log.partial) > maxLineBytes {
		t.Errorf("holds %d bytes of one line", len(log.partial))
	}
	if got, want := log.Tail(), "\n  a [2Jb\n  "+strings.Repeat("x", maxLineBytes); got != want {
		t.Errorf("tail = %q", got)
	}
}
