package sandbox

import (
	"context"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/sandbox/control"
)

// A pause too many would leave the kernel stopped, and a resume too many kills the Sentry.
func TestOneResumeUndoesAnyPausesEvenCancelledOnes(t *testing.T) {
	s := startKernel(t, openHost(t, newDataDir(t)), "paused")
	evaluate(t, s, "n = 7", "n")
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		for range random.IntN(3) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(1000))*time.Microsecond)
			if err := s.Pause(ctx); err != nil && !hasExpired(ctx) {
				t.Fatal(err)
			}
			cancel()
		}
		check(t, s.Resume())
	}
	expect(t, s, "n", "7")

	// The same sandbox serves to show that a program can be run in it.
	err := s.callSentry(testContext(t), func(sentry *control.Conn) error {
		return sentry.Run(testContext(t), userID, "/bin/sh", "-c", "/bin/grep -E '^(Uid|CapPrm)' /proc/self/status >/tmp/ran; exit 3")
	})
	if err == nil || !strings.HasSuffix(err.Error(), "status 3") {
		t.Errorf("the run gave %v", err)
	}
	expect(t, s, `" ".join(open("/tmp/ran").read().split())`, "Uid: 1000 1000 1000 1000 CapPrm: 0000000000000000")
}

// hasExpired reads the clock, as a dial does, since the context's timer may be yet to fire.
func hasExpired(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return !time.Now().Before(deadline)
}
