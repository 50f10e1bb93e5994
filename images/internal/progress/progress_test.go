package progress

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func show(t *testing.T, columns int) string {
	var out bytes.Buffer
	synctest.Test(t, func(*testing.T) {
		display := start(&out, columns)
		display.Step("First")
		display.Detail("\x1b[2Junpacking a long name")
		time.Sleep(65*time.Second + redrawInterval/2)
		display.Step("Second")
		display.Close()
	})
	return out.String()
}

func TestLogGetsStepsAndEachDetailAtMostOnce(t *testing.T) {
	if got := show(t, 0); got != "[0:00] First\n[0:10]    [2Junpacking a long name\n[1:05] Second\n" {
		t.Fatalf("got %q", got)
	}
}

func TestTerminalGetsALiveLineThatFits(t *testing.T) {
	got := show(t, 20)
	if want := eraseLine + "[1:05]    [2Junpack" + eraseLine + "[1:05] Second\n" + eraseLine; !strings.HasSuffix(got, want) {
		t.Fatalf("ends %q", got[len(got)-len(want):])
	}
}
