package memory

import (
	"runtime/debug"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/mm"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// dyingPatience bounds a reader's wait for the memory of a process that was killed.
const dyingPatience = 250 * time.Millisecond

// watch looks as often as the limit could be reached. Touching memory makes no system call.
func (g *gauge) watch() {
	var usedAtWarning, pagesBefore uint64
	for {
		g.measureOverhead()
		used, pages := g.used(), g.pages()
		g.victims.sample(used, g.processes)
		switch {
		case used <= g.levels.usual()+warningRoom:
			usedAtWarning = 0
		case g.k.IsPaused(): // a checkpoint's own memory is no process's fault
		case used > g.levels.kill():
			g.makeRoom()
		case pages > pagesBefore && used > usedAtWarning+warningRoom && g.warn():
			usedAtWarning = used
		}
		pagesBefore = pages
		time.Sleep(g.levels.sleep(used, g.k.ApplicationCores()))
	}
}

// warn signals the processes that grow where no refusal can reach them, as in a heap whose
// pages were given back, or in an array of zeros. It reports whether there were any.
func (g *gauge) warn() (isAny bool) {
	for _, p := range g.processes() {
		group := g.k.RootPIDNamespace().ThreadGroupWithID(p.id)
		// Python hears a signal in its main thread, which would not stop another.
		if group == nil || !g.victims.hasGrown(p) || group.Leader().TaskGoroutineState() == kernel.TaskGoroutineBlockedInterruptible {
			continue
		}
		rlimit := group.Limits().Get(limits.Rss).Cur
		action, err := group.SetSigAction(abi.MemorySignal, nil)
		// Not exceeds, whose wait would let the memory run out.
		if err == nil && action.Handler > linux.SIG_IGN && rlimit < g.levels.kill() && !isReleasing(g.k.MemoryFile()) && g.used() > rlimit+warningRoom {
			isAny = g.k.SendExternalSignalThreadGroup(group, kernel.SignalInfoPriv(abi.MemorySignal)) == nil || isAny
		}
	}
	return isAny
}

// makeRoom stops every task, so that nothing grows while it makes sure that a kill is due.
func (g *gauge) makeRoom() {
	g.k.Pause()
	defer g.k.Unpause()
	if g.exceeds(g.levels.kill()) {
		debug.FreeOSMemory()
		g.measureOverhead()
	}
	if g.exceeds(g.levels.kill()) {
		g.killOne()
	}
}

func (g *gauge) killOne() {
	pids := g.k.RootPIDNamespace()
	victim, isNew := g.victims.next(g.processes())
	if group := pids.ThreadGroupWithID(victim.id); isNew && group != nil {
		// Either fails only for a process that has ended.
		_ = g.k.SendExternalSignalThreadGroup(group, kernel.SignalInfoPriv(linux.SIGKILL))
		_ = g.k.SendExternalSignalThreadGroup(g.k.GlobalInit(), kernel.SignalInfoPriv(linux.SIGUSR1))
	}
}

func (g *gauge) awaitVictim(t *kernel.Task) {
	for began := time.Now(); !t.Killed() && g.used() > g.levels.kill() && time.Since(began) < dyingPatience; {
		time.Sleep(time.Millisecond)
	}
}

// processes lists those that still have memory, but for process 1.
func (g *gauge) processes() map[kernel.ThreadID]process {
	pids, found := g.k.RootPIDNamespace(), map[kernel.ThreadID]process{}
	for _, task := range pids.Tasks() { // not only leaders, which may have exited
		group := task.ThreadGroup()
		p := process{id: pids.IDOfThreadGroup(group), takesRefusals: group.Limits().Get(limits.Rss).Cur != limits.Infinity}
		if _, isKnown := found[p.id]; isKnown || p.id <= 1 {
			continue
		}
		if space := memoryOf(task); space != nil {
			p.bytes, p.session = space.ResidentSetSize(), pids.IDOfSession(group.Session())
			if parent := task.Parent(); parent != nil {
				p.parent = pids.IDOfThreadGroup(parent.ThreadGroup())
			}
			found[p.id] = p
		}
	}
	return found
}

func memoryOf(task *kernel.Task) (space *mm.MemoryManager) {
	task.WithMuLocked(func(t *kernel.Task) { space = t.MemoryManager() })
	return space
}
