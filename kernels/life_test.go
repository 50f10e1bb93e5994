package kernels_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

// A life is a rig with one session, which has the variable x and the file f.
type life struct {
	*kernelstest.Rig
	k *kernels.Kernel
}

const (
	whole     = "x=1|f=1"
	onlyFiles = "|f=1"
	nothing   = "|"
)

func (l *life) fail(op fake.Op) *fake.Rule { return l.Faults.Fail(fake.Call{Op: op}) }

func (l *life) wantError(err error, text string) {
	if l.Helper(); err == nil || !strings.Contains(err.Error(), text) {
		l.Fatalf("got the error %v, want one with %q", err, text)
	}
}

func (l *life) wantState(state kernels.State) {
	l.Helper()
	l.Await("the session is "+string(state), func() bool { return l.k.View().State == state })
}

// wantContents also checks that the session's machine is the only one left.
func (l *life) wantContents(want string) {
	if l.Helper(); l.Print(l.k, "show") != want {
		l.Fatalf("the session has %q, want %q", l.Print(l.k, "show"), want)
	}
	l.wantMachines(1)
}

func (l *life) wantMachines(count int) {
	l.Helper()
	l.Await("no other machine is left", func() bool { return len(l.Node.Host.Sandboxes()) == count })
}

func (l *life) wantDeleted() {
	l.Helper()
	l.Check(l.k.Delete())
	l.wantMachines(0)
	l.Await("no snapshot is left", func() bool { return len(l.Node.Host.Snapshots()) == 0 })
	if _, err := l.Manager.Get(kernelstest.Tenant, l.k.ID()); !errors.Is(err, kernels.ErrNotFound) {
		l.Fatalf("looking for the deleted session gave %v", err)
	}
}

func (l *life) checkpoint() error {
	_, err := l.k.Checkpoint(l.Context(), "saved")
	return err
}

// crash runs a cell that ends the kernel, and checks what its answer says.
func (l *life) crash(fate kernels.Fate, text string) {
	l.Helper()
	result := l.Execute(l.k, kernels.Submission{Code: "crash"})
	if e := result.Execution.Error; result.Fate != fate || e == nil || !strings.Contains(e.Value, text) {
		l.Fatalf("the crash ended as %s with %+v, want %s with %q", result.Fate, e, fate, text)
	}
}

// blockKernels makes the next kernel fail to start, both among the files and in a new machine.
func (l *life) blockKernels() {
	l.Faults.Hold(fake.Call{Op: fake.StartKernel}).Once()
	l.fail(fake.Fresh).Once()
}

func (l *life) die() {
	l.Helper()
	l.fail(fake.Fresh).Once()
	l.wantError(l.k.Reset(l.Context()), fake.ErrInjected.Error())
	l.wantState(kernels.StateDead)
}

// deleteDuring deletes the session while a call of the request is held.
func (l *life) deleteDuring(op fake.Op, request func() error) {
	l.Helper()
	held, result := l.Faults.Hold(fake.Call{Op: op}), make(chan error, 1)
	go func() { result <- request() }()
	l.AwaitHit(held)
	l.wantDeleted()
	l.wantError(<-result, "deleted")
}

func (l *life) stopAndStart(hibernate bool) {
	l.Helper()
	l.Check(l.Stop(hibernate))
	l.Start()
	l.k = l.Find(l.k)
}

var lives = map[string]func(*life){
	"a failed start leaves nothing": func(l *life) {
		l.fail(fake.Fresh)
		_, err := l.Manager.Create(l.Context(), kernels.Options{Tenant: kernelstest.Tenant})
		l.wantError(err, fake.ErrInjected.Error())
		if all := l.Manager.List(kernelstest.Tenant); len(all) != 1 {
			l.Fatalf("there are %d sessions", len(all))
		}
		l.wantContents(whole)
	},
	"a stop overtakes a start": func(l *life) {
		k, err := l.Manager.RegisterUnborn(kernelstest.Tenant)
		l.Check(err)
		l.stopAndStart(false)
		l.wantError(k.Err(), "stopping")
		if all := l.Manager.List(kernelstest.Tenant); len(all) != 1 {
			l.Fatalf("there are %d sessions", len(all))
		}
	},
	"the next gateway adopts a running machine": func(l *life) {
		before := l.Sandbox(l.k)
		l.stopAndStart(false)
		if l.wantContents(whole); l.Sandbox(l.k) != before {
			l.Fatal("the machine was replaced")
		}
	},
	"the next gateway recovers from a machine that ended meanwhile": func(l *life) {
		l.Check(l.checkpoint())
		l.Print(l.k, "set x 2; write f 2")
		box := l.Sandbox(l.k)
		l.Check(l.Stop(false))
		box.Kill(errors.New("a reboot"))
		l.Start()
		l.k = l.Find(l.k)
		l.wantContents(whole)
	},
	"the next gateway finds it asleep": func(l *life) {
		l.stopAndStart(true)
		l.wantState(kernels.StateHibernated)
		l.wantMachines(0)
		l.wantContents(whole)
	},
	"the next gateway finds it dead": func(l *life) {
		l.die()
		l.stopAndStart(true)
		l.wantState(kernels.StateDead)
		l.Check(l.k.Restart(l.Context()))
		l.wantContents(nothing)
	},

	"a rollback returns to a checkpoint": func(l *life) {
		l.Check(l.checkpoint())
		l.Print(l.k, "set x 2; write f 2")
		l.Check(l.k.Rollback(l.Context(), "saved"))
		l.wantContents(whole)
	},
	"a failed rollback changes nothing": func(l *life) {
		l.Check(l.checkpoint())
		l.Print(l.k, "set x 2")
		l.fail(fake.Restore)
		l.wantError(l.k.Rollback(l.Context(), "saved"), "as it was")
		l.wantContents("x=2|f=1")
	},
	"a rollback revives a dead session, unless it fails": func(l *life) {
		l.Check(l.checkpoint())
		l.die()
		l.fail(fake.Restore).Once()
		l.wantError(l.k.Rollback(l.Context(), "saved"), "as it was")
		l.wantState(kernels.StateDead)
		l.Check(l.k.Rollback(l.Context(), "saved"))
		l.wantContents(whole)
	},
	"it runs on after a failed save": func(l *life) {
		l.fail(fake.Save)
		l.wantError(l.checkpoint(), "not saved")
		l.wantError(l.k.Hibernate(l.Context()), "not saved")
		l.wantContents(whole)
	},
	"it sleeps on after a failed wake": func(l *life) {
		l.Check(l.k.Hibernate(l.Context()))
		l.fail(fake.Restore).Once()
		_, _, err := l.k.Sandbox(l.Context())
		l.wantError(err, "could not wake")
		l.wantState(kernels.StateHibernated)
		l.wantContents(whole)
	},

	"a restart keeps the files": func(l *life) {
		l.Check(l.k.Restart(l.Context()))
		l.wantContents(onlyFiles)
	},
	"a restart keeps the files of a sleeping session": func(l *life) {
		l.Check(l.k.Hibernate(l.Context()))
		l.Check(l.k.Restart(l.Context()))
		l.wantContents(onlyFiles)
	},
	"a restart puts back files that keep the kernel from starting": func(l *life) {
		before := l.Sandbox(l.k)
		l.Faults.Hold(fake.Call{Op: fake.StartKernel}).Once()
		l.Check(l.k.Restart(l.Context()))
		if l.wantContents(onlyFiles); l.Sandbox(l.k) == before {
			l.Fatal("it has the machine in which no kernel started")
		}
	},
	"a failed restart saves the files for the next": func(l *life) {
		l.blockKernels()
		l.wantError(l.k.Restart(l.Context()), fake.ErrInjected.Error())
		l.wantState(kernels.StateDead)
		l.wantMachines(0)
		l.Check(l.k.Restart(l.Context()))
		l.wantContents(onlyFiles)
	},
	"a failed restart keeps the machine if the files can't be saved": func(l *life) {
		l.blockKernels()
		l.fail(fake.Save).Once()
		l.wantError(l.k.Restart(l.Context()), fake.ErrInjected.Error())
		l.wantContents(onlyFiles)
	},

	"a crash without a checkpoint keeps the files": func(l *life) {
		l.crash(kernels.FateLost, "its files are kept")
		l.wantContents(onlyFiles)
	},
	"a crash takes variables back to the checkpoint, but no file": func(l *life) {
		l.Check(l.checkpoint())
		l.Print(l.k, "set x 2; write f 2")
		l.crash(kernels.FateRecovered, "set x 2")
		l.wantContents("x=1|f=2")
	},
	"a crash keeps a checkpoint that it could not restore": func(l *life) {
		l.Check(l.checkpoint())
		l.fail(fake.Restore).Once()
		l.crash(kernels.FateLost, "before-crash")
		l.wantContents(onlyFiles)
		l.Check(l.k.Rollback(l.Context(), "before-crash"))
		l.wantContents(whole)
	},
	"a failed recovery saves the files for a restart": func(l *life) {
		l.blockKernels()
		l.crash(kernels.FateLost, "It was not restarted")
		l.wantState(kernels.StateDead)
		l.Check(l.k.Restart(l.Context()))
		l.wantContents(onlyFiles)
	},
	"a failed recovery keeps the machine if the files can't be saved": func(l *life) {
		l.blockKernels()
		l.fail(fake.Save).Once()
		l.crash(kernels.FateLost, "the next request tries again")
		l.wantContents(onlyFiles)
	},
	"a failed recovery of a lost machine says that the files are gone": func(l *life) {
		l.fail(fake.Fresh).Once()
		l.Sandbox(l.k).Kill(machine.ErrOutOfMemory)
		l.wantState(kernels.StateDead)
		if why := l.k.View().Dead; !strings.Contains(why, "out of memory") || !strings.Contains(why, "files are gone") {
			l.Fatalf("it is dead because: %s", why)
		}
	},

	"deleted while awake":  (*life).wantDeleted,
	"deleted while asleep": func(l *life) { l.Check(l.k.Hibernate(l.Context())); l.wantDeleted() },
	"deleted while dead":   func(l *life) { l.die(); l.wantDeleted() },
	"deleted while saving": func(l *life) { l.deleteDuring(fake.Save, l.checkpoint) },
	"deleted while booting": func(l *life) {
		l.deleteDuring(fake.Fresh, func() error { return l.k.Reset(l.Context()) })
	},
}

// busyProvider has machines that use a second of CPU time in each second.
type busyProvider struct{ machine.Provider }

type busyMachine struct {
	machine.Machine
	started time.Time
}

func (p busyProvider) Fresh(ctx context.Context, spec machine.Spec, folders []machine.Folder) (machine.Ready, error) {
	ready, err := p.Provider.Fresh(ctx, spec, folders)
	ready.Machine = busyMachine{ready.Machine, time.Now()}
	return ready, err
}

func (m busyMachine) Usage() (machine.Usage, error) {
	return machine.Usage{CPU: time.Since(m.started)}, nil
}

func withLittleCPUTime(cfg *kernels.Config) {
	profile := cfg.Profiles[cfg.DefaultProfile]
	profile.CPUSeconds = 10
	cfg.Profiles[cfg.DefaultProfile], cfg.Machines = profile, busyProvider{cfg.Machines}
}

func TestEveryTransitionOfASessionsLife(t *testing.T) {
	var taken sync.Map
	observe := func(cfg *kernels.Config) { cfg.OnTransition(func(name string) { taken.Store(name, true) }) }
	unfinished := 0
	run := func(name string, test func(*life), configure ...func(*kernels.Config)) {
		unfinished++
		t.Run(name, func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				l := &life{r, r.Create()}
				l.Print(l.k, "set x 1; write f 1")
				test(l)
				unfinished--
			}, append(configure, observe)...)
		})
	}
	for name, test := range lives {
		run(name, test)
	}
	run("it dies once its CPU time is used up", func(l *life) {
		l.wantState(kernels.StateDead)
		l.wantMachines(0)
		l.wantError(l.k.Restart(l.Context()), "CPU")
	}, withLittleCPUTime)

	missed := slices.DeleteFunc(kernels.Transitions(), func(name string) bool { _, found := taken.Load(name); return found })
	if len(missed) > 0 && unfinished == 0 { // else some have failed, or were not asked for
		t.Errorf("no case takes these transitions: %q", missed)
	}
}
