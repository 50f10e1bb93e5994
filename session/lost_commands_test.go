package session_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cellblock/cellblock/session"
)

func TestALostCommandIsBlamedOnTheFirstLossThatTookIt(t *testing.T) {
	for seed := range uint64(200) {
		random, lost, causes := rand.New(rand.NewPCG(seed, 0)), session.LostCommands{}, map[int64]string{}
		for now := int64(1); now < 24; now++ {
			if random.IntN(2) == 0 {
				lost.LastBegan, causes[now] = time.Unix(now, 0), ""
				continue
			}
			from := random.Int64N(now)
			lost = lost.With(session.CommandLoss{From: time.Unix(from, 0), To: time.Unix(now, 0), Cause: fmt.Sprint(now)})
			for began, cause := range causes {
				if began >= from && cause == "" {
					causes[began] = fmt.Sprint(now)
				}
			}
		}
		for began, want := range causes {
			if loss, _ := lost.Of(time.Unix(began, 0)); loss.Cause != want {
				t.Fatalf("seed %d: the command of %d is blamed on %q, not %q", seed, began, loss.Cause, want)
			}
		}
	}
}

func TestLostCommandsStayFew(t *testing.T) {
	var idle, busy session.LostCommands
	for now := range int64(1000) {
		loss := session.CommandLoss{From: time.Unix(now, 0), To: time.Unix(now, 2)}
		busy.LastBegan = time.Unix(now, 1)
		idle, busy = idle.With(loss), busy.With(loss)
	}
	if _, knowsTheLast := busy.Of(busy.LastBegan); len(idle.Losses) != 0 || len(busy.Losses) > 16 || !knowsTheLast {
		t.Errorf("%d losses without commands, and %d with; the last is known: %t", len(idle.Losses), len(busy.Losses), knowsTheLast)
	}
}
