package kernels_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

// An undoer is a session on a gateway that takes undo steps.
type undoer struct {
	*kernelstest.Rig
	k *kernels.Kernel
}

func testUndo(t *testing.T, test func(*undoer), configure ...func(*kernels.Config)) {
	t.Helper()
	withSteps := func(cfg *kernels.Config) { cfg.AutoCheckpointAfter = time.Minute }
	kernelstest.Run(t, func(r *kernelstest.Rig) { test(&undoer{r, r.Create()}) }, append([]func(*kernels.Config){withSteps}, configure...)...)
}

func withProfile(change func(*kernels.Profile)) func(*kernels.Config) {
	return func(cfg *kernels.Config) {
		profile := cfg.Profiles[cfg.DefaultProfile]
		change(&profile)
		cfg.Profiles[cfg.DefaultProfile] = profile
	}
}

// pause lets the fake clock run for as long as a person takes between two cells.
func pause() { time.Sleep(time.Second); synctest.Wait() }

// runSlowly pauses after each cell.
func (u *undoer) runSlowly(cells ...string) {
	u.Helper()
	for _, code := range cells {
		u.Print(u.k, code)
		pause()
	}
}

func (u *undoer) wantText(text string, parts ...string) {
	u.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			u.Errorf("%q lacks %q", text, part)
		}
	}
}

func (u *undoer) wantRefusal(code string, parts ...string) {
	u.Helper()
	e := u.Execute(u.k, kernels.Submission{Code: code}).Execution
	if e.Error == nil {
		u.Fatalf("%s was not refused: %s", code, kernelstest.Printed(e, "stdout"))
	}
	u.wantText(e.Error.Value, parts...)
}

// wantState looks at a fork, since a cell of the session's own would be one more to undo.
func (u *undoer) wantState(wanted string) {
	u.Helper()
	forks, err := u.k.Fork(u.Context(), kernels.ForkOptions{Count: 1})
	u.Check(err)
	expect(u.Rig, "the state", u.Print(forks[0], "show"), wanted)
	u.Check(forks[0].Delete())
}

func (u *undoer) wantUndoable(wanted ...uint64) {
	u.Helper()
	expect(u.Rig, "what is undoable", fmt.Sprint(u.k.Undoable()), fmt.Sprint(wanted))
}

func (u *undoer) wantMarks(wanted string) {
	u.Helper()
	marks := ""
	for _, e := range u.History(u.k) {
		marks += map[bool]string{true: "x", false: "."}[e.Undone]
	}
	expect(u.Rig, "the history's marks", marks, wanted)
}

// count gives a count of the calls of a kind from now on.
func (u *undoer) count(op fake.Op) func() int { return u.Faults.Count(fake.Call{Op: op}).Hits }

func (u *undoer) failAtomically() {
	u.Helper()
	expect(u.Rig, "the fate", u.Execute(u.k, kernels.Submission{Code: "set x lost; fail", Atomic: true}).Fate, kernels.FateRolledBack)
}

func (u *undoer) send(msgType string, content map[string]any) {
	u.Helper()
	client, err := u.k.Attach("notebook", "")
	u.Check(err)
	u.Check(client.Send(wire.New(wire.Shell, msgType, "notebook", nil, content)))
	synctest.Wait()
	client.Detach()
}

func TestUndoAndRedoGoCellByCell(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x 1; write f 1", "set x 2; write f 2", "set x 3")
		u.wantUndoable(1, 2, 3)
		u.wantText(u.Print(u.k, "%undo"), "Took back 1 cell:\n  In [3]: set x 3\n", "shared workspace and the network")
		u.wantText(u.Print(u.k, "%undo"), "In [2]: set x 2")
		u.wantState("x=1|f=1")
		u.wantMarks(".xxxx")
		u.wantUndoable(1)

		u.wantText(u.Print(u.k, "%redo 2"), "Brought back 2 cells:\n  In [2]: set x 2; write f 2\n  In [3]: set x 3\n")
		u.wantState("x=3|f=2")
		u.wantMarks("...xxx")
		u.wantRefusal("%redo", "nothing to redo")
		u.wantRefusal("%undo 4", "no undo step lies that far", "point is %undo 3")
		u.wantRefusal("%undo one", "takes a number")

		u.Print(u.k, "%undo 3")
		u.wantState("|")
		u.Print(u.k, "%redo")
		u.runSlowly("set y 1")
		u.wantRefusal("%redo", "nothing to redo")
		u.wantState("x=1 y=1|f=1")
		u.wantUndoable(1, 12)
	})
}

func TestCellsInQuickSuccessionShareAStepAndAreNotSlowed(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x 0")
		saves := u.count(fake.Save)
		for range 3 {
			u.Print(u.k, "add x 1")
			time.Sleep(100 * time.Millisecond)
		}
		expect(u.Rig, "the count of snapshots", saves(), 0)
		pause()
		u.runSlowly("set y 1")
		u.wantUndoable(1, 2, 5)
		u.wantRefusal("%undo 2", "share an undo step", "%undo 1 and %undo 4")
		if err := u.k.RollbackBefore(u.Context(), 4); !errors.Is(err, kernels.ErrConflict) || !strings.Contains(err.Error(), "before 5 and before 2") {
			u.Errorf("it gave %v", err)
		}
		if err := u.k.RollbackBefore(u.Context(), 99); !errors.Is(err, kernels.ErrNotFound) {
			u.Errorf("it gave %v", err)
		}
		u.wantState("x=3 y=1|")
		u.Check(u.k.RollbackBefore(u.Context(), 2))
		u.wantState("x=0|")
		u.wantRefusal("%redo", "%redo 3")
	})
}

func TestALongCellGetsItsOwnStepInRunAll(t *testing.T) {
	testUndo(t, func(u *undoer) {
		for _, code := range []string{"set a 1", "fill 5; sleep 2s", "set b 1", "sleep 1s", "set c 1", "set d 1"} {
			accept(u.Rig, u.k, kernels.Submission{Code: code})
		}
		historyAtRest(u.Rig, u.k)
		u.wantUndoable(1, 3, 5)
	})
}

func TestACellWaitsForOneSliceAndNeverForTheDisk(t *testing.T) {
	testUndo(t, func(u *undoer) {
		slice := u.Faults.Hold(fake.Call{Op: fake.Prepare}).After(1).Once()
		u.Print(u.k, "fill 10")
		u.AwaitHit(slice)
		accept(u.Rig, u.k, kernels.Submission{Code: "set x 1"})
		slices, disk := u.count(fake.Prepare), u.Faults.Hold(fake.Call{Op: fake.Secure})
		slice.Lift()
		historyAtRest(u.Rig, u.k)
		expect(u.Rig, "the count of further slices", slices(), 0)

		u.AwaitHit(disk)
		u.Print(u.k, "set x 2")
		u.wantUndoable(1)
		undo := accept(u.Rig, u.k, kernels.Submission{Code: "%undo"})
		pause()
		if _, isWaiting := u.k.Watch(undo); !isWaiting {
			u.Error("%undo did not wait for its step")
		}
		disk.Lift()
		historyAtRest(u.Rig, u.k)
		u.wantState("x=1|")
	})
}

func TestUndoDoesNotWaitToSaveWhatRedoNeeds(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x 1")
		save := u.Faults.Hold(fake.Call{Op: fake.Save})
		u.Print(u.k, "set x 2")
		u.Print(u.k, "%undo")
		accept(u.Rig, u.k, kernels.Submission{Code: "%redo"})
		u.AwaitHit(save)
		save.Lift()
		historyAtRest(u.Rig, u.k)
		u.wantState("x=2|")
		u.wantMarks("..xx")
		u.Await("the old sandboxes are gone", func() bool { return len(u.Node.Host.Sandboxes()) == 1 })
	})
}

func TestAnAtomicCellTakesASnapshotOnlyIfTheStepMayBeOld(t *testing.T) {
	for name, c := range map[string]struct {
		before, between func(*undoer)
		saves           int
	}{
		"nothing":      {},
		"a thread":     {before: func(u *undoer) { u.Print(u.k, "thread") }, saves: 1},
		"a cell":       {between: func(u *undoer) { u.Print(u.k, "print") }, saves: 1},
		"an upload":    {between: func(u *undoer) { u.k.NoteUpload("/workspace/f") }, saves: 1},
		"a widget":     {between: func(u *undoer) { u.send("comm_msg", map[string]any{"comm_id": "c"}) }, saves: 1},
		"a completion": {between: func(u *undoer) { u.send("complete_request", map[string]any{"code": "x", "cursor_pos": 1}) }, saves: 1},
		"CPU":          {between: func(u *undoer) { u.Sandbox(u.k).Burn(1); pause() }, saves: 1},
		"a terminal": {saves: 1, between: func(u *undoer) {
			_, _, err := u.k.Sandbox(u.Context())
			u.Check(err)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			testUndo(t, func(u *undoer) {
				if c.before != nil {
					c.before(u)
				}
				if u.runSlowly("set x kept"); c.between != nil {
					c.between(u)
				}
				saves := u.count(fake.Save)
				u.failAtomically()
				expect(u.Rig, "the count of snapshots", saves(), c.saves)
				expect(u.Rig, "x", u.Print(u.k, "print $x"), "kept")
			})
		})
	}
}

func TestAChangeFromOutsideIsNeverTakenBackUnsaid(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x 1")
		u.k.NoteUpload("/workspace/at once")
		u.runSlowly("set x 2")
		u.wantUndoable(1)
		for range 2 { // the second is too soon for a step of its own, so the cell brings one
			u.k.NoteUpload("/workspace/in time")
			pause()
		}
		u.runSlowly("set x 3")
		u.wantUndoable(1, 3)
		if said := u.Print(u.k, "%undo"); strings.Contains(said, "uploads") {
			u.Errorf("it said %q", said)
		}
		u.wantText(u.Print(u.k, "%undo 2"), "uploads")
	})
}

func TestWhatJupyterLabAsksItsDebuggerAfterEachCellIsNoChange(t *testing.T) {
	for command, undoable := range map[string][]uint64{"modules": {1, 2}, "evaluate": {1}} {
		testUndo(t, func(u *undoer) {
			u.runSlowly("set x 1")
			u.send("debug_request", map[string]any{"command": command})
			u.runSlowly("set x 2")
			u.wantUndoable(undoable...)
		})
	}
}

func TestWorkInTheBackgroundIsSavedBeforeTheNextCell(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("thread")
		saves := u.count(fake.Save)
		u.Sandbox(u.k).Burn(1)
		pause()
		expect(u.Rig, "the count of snapshots", saves(), 0)
		u.Print(u.k, "set x 1")
		expect(u.Rig, "the count of snapshots", saves(), 1)
	})
}

func TestAStepFromTheMiddleOfACommandIsNotOneBeforeTheNextCell(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("thread")
		_, release, err := u.k.Sandbox(u.Context())
		u.Check(err)
		pause()
		release()
		u.runSlowly("set x 1", "set x 2")
		u.wantUndoable(1, 3)
	})
}

func TestALongCellWaitsForTheStepBeforeItsOwn(t *testing.T) {
	testUndo(t, func(u *undoer) {
		disk := u.Faults.Hold(fake.Call{Op: fake.Secure}).Once()
		for _, code := range []string{"sleep 2s", "sleep 2s", "set x 1"} {
			accept(u.Rig, u.k, kernels.Submission{Code: code})
		}
		u.AwaitHit(disk)
		time.Sleep(3 * time.Second)
		disk.Lift()
		historyAtRest(u.Rig, u.k)
		u.wantUndoable(1, 2, 3)
	})
}

func TestSilentAndWithdrawnCellsAreNoneToUndo(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x 1")
		accept(u.Rig, u.k, kernels.Submission{Code: "sleep 500ms; set x 2"})
		cancel(u.Rig, u.k, accept(u.Rig, u.k, kernels.Submission{Code: "set x 3"}))
		pause()
		u.send("execute_request", map[string]any{"code": "print", "silent": true})
		pause()
		u.wantText(u.Print(u.k, "%undo"), "Took back 1 cell:", "set x 2")
		u.wantState("x=1|")
	})
}

func TestStepsOutliveSleepAndGateways(t *testing.T) {
	for name, interrupt := range map[string]func(*undoer){
		"sleep": func(u *undoer) { u.Check(u.k.Hibernate(u.Context())) },
		"kill":  func(u *undoer) { u.KillAndStart() },
		"stop":  func(u *undoer) { u.Check(u.Stop(true)); u.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			testUndo(t, func(u *undoer) {
				u.runSlowly("set x 1", "set x 2", "set x 3", "%undo")
				interrupt(u)
				u.k = u.Find(u.k)
				u.wantUndoable(1, 2)
				u.Print(u.k, "%redo")
				u.wantState("x=3|")
				u.Check(u.k.RollbackBefore(u.Context(), 2))
				u.wantState("x=1|")
			})
		})
	}
}

func TestACrashReturnsToTheNewestStep(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x 1")
		disk := u.Faults.Hold(fake.Call{Op: fake.Secure})
		u.runSlowly("set x 2")
		accept(u.Rig, u.k, kernels.Submission{Code: "write f 3; crash"})
		pause()
		disk.Lift()
		historyAtRest(u.Rig, u.k)
		u.wantState("x=2|f=3")
		u.wantUndoable(1, 2)
	})
}

func TestAStepThatKeepsDyingIsGivenUpForTheOneBefore(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x sound", "set x doomed")
		for range 3 {
			u.Sandbox(u.k).Crash()
			pause()
		}
		expect(u.Rig, "x", u.Print(u.k, "print $x"), "sound")
	})
}

func TestNoUndoCrossesARestartOrLeavesItsTimeline(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x 1", "%checkpoint early", "set x 2", "%checkpoint late", "%rollback early", "set x 3")
		u.wantUndoable(1, 2, 6)
		u.Check(u.k.Rollback(u.Context(), "late"))
		u.runSlowly("write f 4")
		u.wantUndoable(1, 2, 7)
		u.Check(u.k.Restart(u.Context()))
		u.wantUndoable()
		u.runSlowly("set y 1")
		u.wantRefusal("%undo 2", "point is %undo 1")
		u.Print(u.k, "%undo")
		u.wantState("|f=4")
	})
}

func TestTheFirstCellIsUndoableWithoutASnapshot(t *testing.T) {
	testUndo(t, func(u *undoer) {
		pause()
		expect(u.Rig, "the count of snapshots", len(u.Node.Host.Snapshots()), 0)
		u.runSlowly("set x 1", "set x 2")
		for number, wanted := range map[uint64]string{1: "|", 2: "x=1|"} {
			fork := forkOne(u.Rig, u.k, kernels.ForkOptions{Before: number})
			u.Print(fork, "set x fork")
			u.Print(fork, "%undo")
			expect(u.Rig, "the fork's state", u.Print(fork, "show"), wanted)
		}
	})
}

func TestErasingDropsTheStepsThatHoldTheExecution(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("set x 1", "set key secret", "set x 2")
		u.Check(u.k.Erase(u.Context(), 2, ""))
		u.wantUndoable(1, 2)
		u.Await("only the step before it is left", func() bool { return len(u.Node.Host.Snapshots()) == 1 })
	})
}

func TestTheOldestStepsGoFirst(t *testing.T) {
	for name, c := range map[string]struct {
		bound  func(*kernels.Profile)
		wanted []uint64
	}{
		"by count": {func(p *kernels.Profile) { p.UndoSteps = 2 }, []uint64{4, 5}},
		"by size":  {func(p *kernels.Profile) { p.UndoBytes = 2 * fake.SnapshotBytes }, []uint64{1, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			testUndo(t, func(u *undoer) {
				u.runSlowly("add x 1", "add x 1", "add x 1", "add x 1", "add x 1")
				u.wantUndoable(c.wanted...)
				expect(u.Rig, "the count of snapshots", len(u.Node.Host.Snapshots()), 3)
			}, withProfile(c.bound))
		})
	}
}

func TestStepsCanBeTurnedOff(t *testing.T) {
	for cause, off := range map[string]func(*kernels.Config){
		"--auto-checkpoint-after is 0": func(cfg *kernels.Config) { cfg.AutoCheckpointAfter = 0 },
		`The profile "default"`:        withProfile(func(p *kernels.Profile) { p.UndoSteps = 0 }),
	} {
		testUndo(t, func(u *undoer) {
			u.runSlowly("set x 1")
			u.wantRefusal("%undo", cause)
			expect(u.Rig, "the count of snapshots", len(u.Node.Host.Snapshots()), 0)
		}, off)
	}
}

func TestStepsGiveWayToCheckpointsAtATenantsQuota(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.runSlowly("%checkpoint twice", "%checkpoint twice", "set x 1", "set x 2", "set x 3", "%checkpoint one", "set x 4", "%checkpoint two")
		expect(u.Rig, "the count of checkpoints", len(u.k.View().Checkpoints), 4)
		u.runSlowly("set x 5")
		expect(u.Rig, "the count of checkpoints after a cell", len(u.k.View().Checkpoints), 4)
		u.Print(u.k, "set x 6")
		u.wantRefusal("%undo", "storage quota")
	}, func(cfg *kernels.Config) {
		cfg.Quota = func(string) kernels.Quota { return kernels.Quota{StorageBytes: 4 * fake.SnapshotBytes} }
	})
}

func TestStepsGiveWayWhenTheDiskFills(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.Node.Host.DiskBytes.Store(40 * fake.SnapshotBytes)
		u.runSlowly("set x 1", "set x 2", "set x 3")
		u.Node.Host.OtherBytes.Store(28 * fake.SnapshotBytes)
		pause()
		u.wantUndoable(1, 3)
		u.Node.Host.OtherBytes.Store(35 * fake.SnapshotBytes)
		u.runSlowly("set x 4", "set x 5")
		expect(u.Rig, "the count of snapshots", len(u.Node.Host.Snapshots()), 0)
		u.wantRefusal("%undo", "disk is nearly full")
	})
}

func TestAStepWaitsWhileOthersUseAllTheCPU(t *testing.T) {
	testUndo(t, func(u *undoer) {
		other := u.Sandbox(u.Create())
		other.Burn(1024)
		pause()
		saves := u.count(fake.Save)
		u.runSlowly("set x 1")
		expect(u.Rig, "the count of snapshots", saves(), 0)
		other.Burn(0)
		u.Await("the step is taken", func() bool { return saves() == 1 })
	})
}

func TestAStepThatFailsSaysNothingAndIsNoActivity(t *testing.T) {
	testUndo(t, func(u *undoer) {
		u.Faults.Fail(fake.Call{Op: fake.Prepare})
		u.runSlowly("set x 1", "set x 2", "set x 3")
		for _, e := range u.History(u.k) {
			expect(u.Rig, "the count of outputs", len(e.Outputs), 0)
		}
		last := u.k.View().LastActivity
		u.Await("it sleeps", func() bool { return u.k.View().State == kernels.StateHibernated })
		if idle := time.Since(last); idle > 23*time.Second || !u.k.View().LastActivity.Equal(last) {
			u.Errorf("it fell asleep after %v", idle)
		}
	}, func(cfg *kernels.Config) { cfg.HibernateAfter = 20 * time.Second })
}

func TestAnIdleSessionKeepsItsStepAsItsCheckpointAndShrinksOnce(t *testing.T) {
	testUndo(t, func(u *undoer) {
		saves, shrinks := u.count(fake.Save), u.count(fake.Shrink)
		u.runSlowly("set x 1")
		expect(u.Rig, "the last execution that a crash would keep", u.k.View().LastSaved().Timeline.Last, 1)
		// Only the point of recovery goes to a cluster's bucket.
		expect(u.Rig, "the point of recovery", u.k.View().Recovery, (*session.Checkpoint)(nil))
		time.Sleep(time.Hour)
		expect(u.Rig, "the last execution that is saved", u.k.View().Recovery.Timeline.Last, 1)
		expect(u.Rig, "the counts of snapshots and shrinkings", [2]int{saves(), shrinks()}, [2]int{1, 1})
	})
}

func TestAStepCutsNoStreamOfAnOlderGuest(t *testing.T) {
	testUndo(t, func(u *undoer) {
		_, release, err := u.k.Sandbox(u.Context())
		u.Check(err)
		defer release()
		saves := u.count(fake.Save)
		u.runSlowly("set x 1", "set x 2")
		time.Sleep(time.Hour)
		expect(u.Rig, "the count of snapshots", saves(), 0)
		u.wantRefusal("%undo", "would have cut")
	})
}
