package sandbox

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"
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
}

// hasExpired reads the clock, as a dial does, since the context's timer may be yet to fire.
func hasExpired(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return !time.Now().Before(deadline)
}
