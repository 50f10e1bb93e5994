package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
)

// A caller has one session, on whichever gateway now runs.
type caller struct {
	*kernelstest.Rig
	service *Service
	k       *kernels.Kernel
}

func asCaller(t *testing.T, test func(*caller)) {
	kernelstest.Run(t, func(r *kernelstest.Rig) { test(&caller{r, New(r.Manager, slog.Default(), ""), r.Create()}) })
}

func (c *caller) start(r Request) *Execution {
	r.Timeout = time.Hour
	e, err := c.service.Start(c.Context(), c.k, r)
	c.Check(err)
	c.Check(e.Stored(c.Context()))
	return e
}

func (c *caller) restart() {
	c.KillAndStart()
	c.service, c.k = New(c.Manager, slog.Default(), ""), c.Find(c.k)
}

func (c *caller) find(old *Execution) *Execution {
	e, err := c.service.Find(c.Context(), c.k, old.ID())
	c.Check(err)
	return e
}

// expect follows an execution to its end, and compares its numbered events and its result.
func (c *caller) expect(e *Execution, after uint64, want string) {
	c.Helper()
	var got strings.Builder
	for isMore := true; isMore; {
		events, err := e.Events(c.Context(), after, nil)
		c.Check(err)
		for _, event := range events {
			after = event.Number
			fmt.Fprintf(&got, "%d:%s ", event.Number, strings.TrimSpace(event.Text))
		}
		isMore = len(events) > 0
	}
	result, err := e.Wait(c.Context())
	c.Check(err)
	if fmt.Fprintf(&got, "%s %s %q", result.Status, result.State, result.Stdout); got.String() != want {
		c.Fatalf("got %.200s, want %s", &got, want)
	}
}

func (c *caller) expectSoFar(e *Execution, status client.Status, stdout string) {
	c.Helper()
	result, err := e.Peek(c.Context())
	if c.Check(err); result.Status != status || result.Stdout != stdout {
		c.Fatalf("it is %s, and has printed %q", result.Status, result.Stdout)
	}
}

func TestExecutionsAreFollowedAcrossARestart(t *testing.T) {
	asCaller(t, func(c *caller) {
		running := c.start(Request{Code: "print a; sleep 1m; print b; sleep 1m; print c"})
		queued, withdrawn := c.start(Request{Code: "print d"}), c.start(Request{Code: "print never"})
		time.Sleep(time.Second)
		c.restart()
		time.Sleep(90 * time.Second) // it prints b before its caller is back
		c.expectSoFar(c.find(running), client.StatusRunning, "a\nb\n")
		c.expectSoFar(c.find(withdrawn), client.StatusQueued, "")
		c.Check(c.find(withdrawn).Cancel(c.Context()))

		c.expect(c.find(running), 1, `2:b 3:c ok kept "a\nb\nc\n"`)
		time.Sleep(time.Second) // it ends before its caller is back
		c.expect(c.find(queued), 0, `1:d ok kept "d\n"`)
		c.expect(c.find(withdrawn), 0, `cancelled kept ""`)
	})
}

func TestARunningExecutionIsCancelledAfterARestart(t *testing.T) {
	asCaller(t, func(c *caller) {
		e := c.start(Request{Code: "set x 1; sleep 30m", Atomic: true})
		time.Sleep(time.Minute)
		c.restart()
		c.Check(c.find(e).Cancel(c.Context()))
		c.expect(c.find(e), 1, `cancelled rolled_back ""`)
	})
}

func TestOutputThatNoOneCameForIsReadFromTheHistory(t *testing.T) {
	asCaller(t, func(c *caller) {
		line := strings.Repeat("x", 1<<20)
		small := c.start(Request{Code: "sleep 1m; print a"})
		c.restart()
		time.Sleep(10 * time.Minute)
		c.expect(c.find(small), 0, `ok  "a\n"`)

		large := c.start(Request{Code: "sleep 1m; set x " + line + strings.Repeat("; print $x", 5) + "; sleep 10m"})
		c.restart()
		time.Sleep(5 * time.Minute)
		result, err := c.find(large).Wait(c.Context())
		events, eventsErr := c.find(large).Events(c.Context(), 0, nil)
		if c.Check(errors.Join(err, eventsErr)); len(events) > 0 || !strings.HasPrefix(result.Stdout, "xxx") {
			c.Fatalf("%d events were kept, and the result has %.20q", len(events), result.Stdout)
		}
	})
}

func TestErasingReachesWhatWaitsInMemory(t *testing.T) {
	asCaller(t, func(c *caller) {
		found, unfound := c.start(Request{Code: "sleep 1s; print secret"}), c.start(Request{Code: "print secret"})
		if err := c.service.Erase(c.Context(), c.k, 1); !errors.Is(err, kernels.ErrConflict) {
			c.Fatalf("erasing a running execution gives %v", err)
		}
		c.restart()
		c.expect(c.find(found), 0, `1:secret ok kept "secret\n"`)
		time.Sleep(time.Second)
		for i, e := range []*Execution{found, unfound} {
			c.Check(c.service.Erase(c.Context(), c.k, uint64(i+1)))
			c.expect(c.find(e), 0, `ok  ""`)
		}
	})
}
