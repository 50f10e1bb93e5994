package cells

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

// An owner carries out a queue's effects as a session would, and writes at the end of each step.
type owner struct {
	*testing.T
	q   Queue
	now time.Time

	record   session.Record
	requests map[string]session.Request
	// slow are the effects that are under way.
	slow []Effect

	sent, followed []string
	deadlines      map[string]time.Time
	history        map[string]session.Outcome
	undone         map[string]bool
	answered       map[string]bool
	// recordedAt is how many Store effects had begun when a cell was recorded, and stored the latest that has ended.
	recordedAt     map[string]uint64
	begun, stored  uint64
	signals, kills int
}

func newOwner(t *testing.T) *owner {
	return &owner{
		T: t, now: time.Unix(1e9, 0), requests: map[string]session.Request{}, deadlines: map[string]time.Time{},
		history: map[string]session.Outcome{}, undone: map[string]bool{}, answered: map[string]bool{}, recordedAt: map[string]uint64{},
	}
}

func (o *owner) conditions() Conditions {
	w := Conditions{Now: o.now, Kernel: Live, MayStartCell: true, MayStartJob: true}
	if slices.ContainsFunc(o.slow, func(e Effect) bool { return e.Kind != Store }) {
		w.Kernel = Changing
	}
	return w
}

func (o *owner) step() {
	for e := o.q.Next(o.conditions()); e.Kind != Nothing; e = o.q.Next(o.conditions()) {
		o.carryOut(e)
	}
	change := session.Change{Record: o.record}
	if o.q.Write(&change, session.Cleaner{}); change.ResetRequests {
		clear(o.requests)
	}
	o.record = change.Record
	for name, request := range change.Requests {
		if delete(o.requests, name); request != nil {
			o.requests[name] = *request
		}
	}
}

func (o *owner) carryOut(e Effect) {
	switch c := e.Cell; e.Kind {
	case Send:
		if slices.Contains(o.sent, c.ID) || (c.IsAtomic && c.UndoTo == "") || (c.Subshell == "" && o.q.Main() != nil) {
			o.Fatalf("%s is sent twice, without its checkpoint, or beside another", c.ID)
		}
		if c.Code != "code of "+c.ID || !slices.Equal(c.Inputs, []string{"secret"}) {
			o.Fatalf("%s is sent as %q with %q", c.ID, c.Code, c.Inputs)
		}
		o.sent = append(o.sent, c.ID)
		o.q.Sent(c, uint64(len(o.sent)), 0, o.now)
		o.deadlines[c.ID] = c.Deadline
	case Store:
		o.begun, o.slow = e.Store, append(o.slow, e)
	case Checkpoint, Follow:
		o.slow = append(o.slow, e)
	case Signal:
		o.signals++
		o.q.Signalled(c)
	case TimedOut:
		if o.now.Before(o.deadlines[c.ID]) {
			o.Fatalf("%s times out early", c.ID)
		}
	case Kill:
		o.kills++
		o.lose()
	case Record:
		if _, isTwice := o.history[c.ID]; isTwice {
			o.Fatalf("%s ends twice", c.ID)
		}
		o.history[c.ID], o.recordedAt[c.ID] = c.Outcome(), o.begun
		if c.IsAtomic && c.WasSent() && c.Outcome().Status != session.StatusOK && !o.undone[c.ID] && c.Fate != FateRecovered {
			o.Fatalf("the atomic %s has failed, and keeps its effects", c.ID)
		}
	case Answer:
		if at, isRecorded := o.recordedAt[c.ID]; !isRecorded || o.stored <= at || o.answered[c.ID] {
			o.Fatalf("%s is answered twice, or before the store has its end", c.ID)
		}
		o.answered[c.ID] = true
	}
}

func (o *owner) finish(at int) {
	e := o.slow[at]
	switch o.slow = slices.Delete(o.slow, at, at+1); e.Kind {
	case Store:
		o.stored = max(o.stored, e.Store)
		o.q.Stored(e.Store)
	case Checkpoint:
		o.q.Saved(e.Cell, "snapshot")
	case Follow:
		if f := e.Cell.FollowUps[0]; f.IsUndo {
			o.undone[e.Cell.ID] = true
		} else {
			o.followed = append(o.followed, e.Cell.ID+f.Name)
		}
		o.q.Followed(e.Cell)
	}
	o.step()
}

func (o *owner) finishAll() {
	for len(o.slow) > 0 {
		o.finish(0)
	}
}

func (o *owner) accept(id string, set func(*Cell)) *Cell {
	c := New(id, wire.New(wire.Shell, "execute_request", "", nil, map[string]string{"code": "code of " + id}), "code of "+id, []string{"secret"})
	if set(c); o.q.Accept(c, o.now) != nil {
		o.Fatal("the queue is full")
	}
	o.step()
	return c
}

func (o *owner) end(c *Cell, status string, magics ...FollowUp) {
	o.q.Replied(c, wire.New(wire.Shell, "execute_reply", "", nil, map[string]string{"status": status}), magics, o.now)
	o.q.Idled(c, nil, o.now)
	o.step()
}

func (o *owner) lose() {
	for _, c := range o.q.Lost(FateRecovered) {
		o.q.Fail(c, []byte(`{"status":"error"}`), FateRecovered, o.now)
	}
}

// restart keeps only what was written.
func (o *owner) restart() {
	var err error
	if o.q, err = Restore(o.record, o.requests, o.now); err != nil {
		o.Fatal(err)
	}
	o.slow, o.begun, o.stored = nil, 0, 0
	o.q.Requeue()
	o.q.Connected(o.conditions())
	o.step()
}

func (o *owner) wait(long time.Duration) {
	o.now = o.now.Add(long)
	o.step()
}

func TestEveryCellEndsOnceWhateverHappens(t *testing.T) {
	stagesAtRestart := map[Stage]bool{}
	for seed := range uint64(500) {
		random, o := rand.New(rand.NewPCG(seed, 0)), newOwner(t)
		var accepted, onMainShell []string
		cancelled := map[string]bool{}
		for range 60 {
			running, all := o.q.Running(), o.q.All()
			switch choice := random.IntN(100); {
			case choice < 25:
				c := o.accept(fmt.Sprint("cell ", len(accepted), " of seed ", seed), func(c *Cell) {
					switch c.Timeout = time.Duration(random.IntN(3)) * 10 * time.Second; random.IntN(5) {
					case 0:
						c.IsAtomic = true
					case 1:
						c.Client, c.StopOnError = "notebook", true
					case 2:
						c.Client, c.Subshell = "notebook", "subshell"
					}
				})
				if accepted = append(accepted, c.ID); c.Subshell == "" {
					onMainShell = append(onMainShell, c.ID)
				}
			case choice < 45 && len(running) > 0:
				magics := []FollowUp{{Name: " a"}, {Name: " b"}}[:random.IntN(3)]
				o.end(running[random.IntN(len(running))], []string{"ok", "error"}[random.IntN(2)], magics...)
			case choice < 78 && len(o.slow) > 0:
				o.finish(random.IntN(len(o.slow)))
			case choice < 78:
			case choice < 84 && len(all) > 0:
				c := all[random.IntN(len(all))]
				if o.q.Withdraw(c, o.now) {
					cancelled[c.ID] = true
				} else {
					o.q.Stop(c, session.StatusCancelled, "cancelled", o.conditions())
				}
				o.step()
			case choice < 86 && o.conditions().Kernel == Live:
				o.lose()
				o.step()
			case choice < 93:
				o.wait(time.Duration(random.IntN(8000)) * time.Millisecond)
			default:
				for _, c := range all {
					stagesAtRestart[c.Stage] = true
				}
				o.restart()
			}
			for _, c := range o.q.Running() {
				if !c.Deadline.Equal(o.deadlines[c.ID]) {
					t.Fatalf("the deadline of %s has moved", c.ID)
				}
			}
		}
		for o.finishAll(); o.q.IsRunning(); o.finishAll() {
			o.end(o.q.Running()[0], "ok")
		}
		if !o.q.IsEmpty() || len(o.history) != len(accepted) || len(o.requests) > 0 || o.record.Running != nil || o.record.HasQueue {
			t.Fatalf("seed %d: of %d cells %d have ended; %d requests and %s are left", seed, len(accepted), len(o.history), len(o.requests), o.record.Running)
		}
		isSent := func(id string) bool { return slices.Contains(o.sent, id) }
		wanted := slices.DeleteFunc(slices.Clone(onMainShell), func(id string) bool { return !isSent(id) })
		if got := slices.DeleteFunc(slices.Clone(o.sent), func(id string) bool { return !slices.Contains(onMainShell, id) }); !slices.Equal(got, wanted) {
			t.Fatalf("cells ran out of turn: %q", got)
		}
		if slices.ContainsFunc(slices.Collect(maps.Keys(cancelled)), isSent) || len(slices.Compact(slices.Sorted(slices.Values(o.followed)))) != len(o.followed) {
			t.Fatalf("seed %d: a withdrawn cell has run, or a magic twice", seed)
		}
	}
	if len(stagesAtRestart) != 5 {
		t.Errorf("restarts met only %v", stagesAtRestart)
	}
}

func TestADeadlineOutlivesARestartAndEndsInAKill(t *testing.T) {
	o := newOwner(t)
	o.q.Begun(o.accept("slow", func(c *Cell) { c.Timeout = time.Minute }), o.now)
	o.wait(50 * time.Second)
	o.restart()
	if o.wait(9 * time.Second); o.signals != 0 || !o.q.NextAlarm().Equal(o.deadlines["slow"]) {
		t.Fatalf("before the deadline there are %d signals, and an alarm at %v", o.signals, o.q.NextAlarm())
	}
	if o.wait(time.Second); o.signals != 1 {
		t.Fatalf("at the deadline there are %d signals", o.signals)
	}
	o.restart()
	if o.wait(KillGrace); o.kills != 1 || o.signals != 1 || o.history["slow"].Status != session.StatusTimeout {
		t.Errorf("%d kills and %d signals end in %+v", o.kills, o.signals, o.history["slow"])
	}
}

func TestACellThatBeginsAfterItsSignalAndARestartIsSignalledAgain(t *testing.T) {
	o := newOwner(t)
	o.q.Stop(o.accept("late", func(*Cell) {}), session.StatusCancelled, "cancelled", o.conditions())
	o.step()
	o.restart()
	o.q.Begun(o.q.Main(), o.now)
	if o.step(); o.signals != 2 {
		t.Errorf("there are %d signals", o.signals)
	}
}

func TestACellThatEndedWhileNoGatewayListenedHasNotTimedOut(t *testing.T) {
	o := newOwner(t)
	o.accept("quick", func(c *Cell) { c.Timeout = time.Second })
	o.now = o.now.Add(time.Hour)
	o.restart()
	if o.end(o.q.Main(), "ok"); o.history["quick"].Status != session.StatusOK || o.signals != 0 {
		t.Errorf("%d signals end in %+v", o.signals, o.history["quick"])
	}
}

func TestAFailureTakesWhatItsSenderSentBeforeTheAnswer(t *testing.T) {
	o := newOwner(t)
	from := func(client string) func(*Cell) { return func(c *Cell) { c.Client, c.StopOnError = client, true } }
	failing := o.accept("failing", from("one"))
	o.accept("behind", from("one"))
	o.accept("another's", from("two"))
	o.end(failing, "error")
	o.accept("on its way", from("one"))
	o.finishAll()
	o.accept("afterwards", from("one"))
	o.end(o.q.Main(), "ok")
	if o.finishAll(); !slices.Equal(o.sent, []string{"failing", "another's", "afterwards"}) || o.history["on its way"].Status != session.StatusAborted {
		t.Errorf("these ran: %q", o.sent)
	}
}

func TestAQueuedCellIsSentOnlyOnceTheStoreKnowsItsTurn(t *testing.T) {
	o := newOwner(t)
	first := o.accept("first", func(*Cell) {})
	o.accept("second", func(*Cell) {})
	o.end(first, "ok")
	if o.finish(0); len(o.sent) != 1 || len(o.q.Taken()) != 1 {
		t.Fatalf("these ran: %q", o.sent)
	}
	if o.finish(0); len(o.sent) != 2 {
		t.Errorf("these ran: %q", o.sent)
	}
}

func TestACellThatNeverArrivedIsSentAgain(t *testing.T) {
	o := newOwner(t)
	o.accept("lost on its way", func(*Cell) {})
	o.restart()
	o.sent = nil
	o.q.Undelivered(0, o.now)
	o.step()
	o.restart()
	if o.finishAll(); len(o.sent) != 1 {
		t.Errorf("these ran: %q", o.sent)
	}
}

func TestWhatIsStoredOfAQueue(t *testing.T) {
	o := newOwner(t)
	o.accept("running", func(*Cell) {})
	size := len(o.record.Running)
	for i := range maxQueued {
		o.accept(fmt.Sprint(i), func(*Cell) {})
	}
	if err := o.q.Accept(New("", &wire.Message{}, "", nil), o.now); !errors.Is(err, ErrFull) || len(o.record.Running) != size {
		t.Errorf("a full queue gives %v, and the record has grown from %d to %d bytes", err, size, len(o.record.Running))
	}
	if clear := string(o.record.Running) + string(o.requests["1"].Data); strings.Contains(clear, "secret") || strings.Contains(clear, "code of") {
		t.Errorf("this is stored in clear: %s", clear)
	}
	o.requests["2"] = session.Request{Data: o.requests["2"].Data}
	if o.restart(); o.history["0"].Status != session.StatusAborted || o.history["0"].Error == nil || len(o.history) != 1 {
		t.Errorf("a cell whose code can't be read ends in %+v", o.history)
	}
	o.requests["3"] = session.Request{Data: []byte(`{"version":2}`)}
	if _, err := Restore(o.record, o.requests, o.now); err == nil || !strings.Contains(err.Error(), "newer Cellblock") {
		t.Errorf("a later version gives %v", err)
	}
}

func TestARunningCellOfTheFirstReleaseGoesOn(t *testing.T) {
	o := newOwner(t)
	o.record.Running = []byte(`[{"client":"c","message_id":"m","number":7,"frame":3,"timeout":5000000000,"atomic":true,"reply":{"status":"error"}}]`)
	o.restart()
	c := o.q.ByMessage("m")
	if c == nil || c.Number != 7 || c.Client != "c" || c.Message.ID != "m" || !c.Deadline.Equal(o.now.Add(5*time.Second)) {
		t.Fatalf("it is read as %+v", c)
	}
	o.q.Idled(c, nil, o.now)
	o.step()
	if o.finishAll(); !o.undone[c.ID] || !o.answered[c.ID] {
		t.Error("it is not undone and answered")
	}
}

func TestInputsCountTowardsTheQueuesSize(t *testing.T) {
	var q Queue
	inputs := []string{strings.Repeat("x", 1<<20)}
	for range maxQueuedBytes >> 20 {
		if errors.Is(q.Accept(&Cell{Message: &wire.Message{Content: []byte("{}")}, Inputs: inputs}, time.Time{}), ErrFull) {
			return
		}
	}
	t.Errorf("the queue has taken %d MiB of inputs", q.Len())
}

func TestAnAtomicCellCanBeUndoneUntilItsMagicsAreDone(t *testing.T) {
	var q Queue
	now := time.Now()
	c := New("c", &wire.Message{Content: []byte("{}")}, "", nil)
	c.IsAtomic = true
	if err := q.Accept(c, now); err != nil {
		t.Fatal(err)
	}
	q.giveTurn(c)
	q.Sent(c, 1, 0, now)
	q.Replied(c, &wire.Message{Content: []byte(`{"status":"ok"}`)}, []FollowUp{{Action: "checkpoint"}}, now)
	q.Idled(c, nil, now)
	if q.Next(Conditions{Now: now}); !q.OwesUndo() || len(q.Lost(FateKept)) != 1 {
		t.Error("a crash or a restart would keep its files")
	}
}
