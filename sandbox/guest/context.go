package guest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/guest/userfiles"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxQueuedRuns = 64
	// startPatience is less than the host waits for an answer.
	startPatience = 100 * time.Second
)

var errContextRemoved = userfiles.Refuse(link.CauseNotFound, "the context was deleted, or its session was restarted")

// A codeContext is a further kernel, and the runs that wait for it. It outlives its kernels:
// a run that finds none starts one.
type codeContext struct {
	id     string
	spec   link.ContextSpec
	slot   int // chooses its ports
	reaper *reaper
	life   context.Context
	cancel context.CancelFunc

	changing sync.Mutex // held while a kernel is started or ended

	mu        sync.Mutex
	kernel    *contextKernel
	queue     []*run
	current   *run // has left the queue
	isWorking bool // a goroutine serves the queue
	lastUsed  time.Time
}

// A contextKernel is one of a context's kernels. It is the sink of its own messages, which go to
// the run that has it, or else nowhere. The context's lock guards its fields.
type contextKernel struct {
	*kernel
	owner *codeContext
	gone  chan struct{} // closed once nothing is left of it

	run                     *run
	reason                  link.EndReason
	earlierDeath            *link.Exit // that no run has been told of
	isDeathKnown            bool
	owesRenewal, owesReseed bool
}

func newCodeContext(id string, spec link.ContextSpec, slot int, reaper *reaper) *codeContext {
	c := &codeContext{id: id, spec: spec, slot: slot, reaper: reaper}
	c.life, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *codeContext) describe() link.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	described := link.Context{ID: c.id, ContextKind: c.spec.ContextKind, HasKernel: c.kernel != nil && c.kernel.alive.Err() == nil, Runs: len(c.queue)}
	if c.current != nil && !c.current.hasEnded.Load() {
		described.Runs++
	}
	return described
}

func (c *codeContext) enqueue(r *run) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) >= maxQueuedRuns {
		return userfiles.Refuse(link.CauseBusy, "%d executions are waiting in this context, which is the limit", maxQueuedRuns)
	}
	c.queue = append(c.queue, r)
	context.AfterFunc(r.stopped, func() { c.withdraw(r) })
	if !c.isWorking {
		c.isWorking = true
		go c.work()
	}
	return nil
}

// withdraw ends a run that has no kernel yet.
func (c *codeContext) withdraw(r *run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queue = slices.DeleteFunc(c.queue, func(other *run) bool { return other == r }); c.kernel == nil || c.kernel.run != r {
		r.end(link.RunEnd{})
	}
}

func (c *codeContext) work() {
	for r := c.next(); r != nil; r = c.next() {
		k, turn, err := c.kernelFor(r)
		if err != nil {
			r.end(link.RunEnd{Failure: err.Error()})
			continue
		}
		var end link.RunEnd
		if reason := r.take(k, turn); reason != "" {
			c.kill(k, reason)
		}
		if k.alive.Err() != nil {
			<-k.gone
			end.Exit = &k.exit
		}
		c.mu.Lock()
		k.run, k.isDeathKnown, end.Reason, c.lastUsed = nil, k.isDeathKnown || end.Exit != nil, k.reason, time.Now().UTC()
		c.mu.Unlock()
		r.end(end)
	}
}

func (c *codeContext) next() *run {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current, c.isWorking = nil, len(c.queue) > 0; c.isWorking {
		c.current = c.queue[0]
		c.queue = slices.Delete(c.queue, 0, 1)
	}
	return c.current
}

// kernelFor gives a run a live kernel.
func (c *codeContext) kernelFor(r *run) (k *contextKernel, turn link.Turn, err error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	old := c.kernel // which is set only under both locks
	if k = old; k == nil || k.alive.Err() != nil {
		if k, err = c.start(r.session); err != nil {
			return nil, turn, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old != nil && old != k && !old.isDeathKnown {
		k.earlierDeath = &old.exit
	}
	if err := r.stopped.Err(); err != nil {
		return nil, turn, err
	}
	turn = link.Turn{Died: k.earlierDeath, LastUsed: c.lastUsed}
	k.run, k.earlierDeath = r, nil
	return k, turn, nil
}

// start expects changing to be held, and any earlier kernel to have ended or be ending.
func (c *codeContext) start(session link.KernelSpec) (*contextKernel, error) {
	if c.kernel != nil {
		<-c.kernel.gone
	}
	if c.life.Err() != nil {
		return nil, errContextRemoved
	}
	env := map[string]string{}
	maps.Copy(env, session.Env)
	maps.Copy(env, c.spec.Env)
	session.Argv, session.Env, session.Dir, session.TCP = c.spec.Argv, env, c.spec.Dir, c.spec.TCP
	session.AsRoot = c.spec.AsRoot
	ctx, cancel := context.WithTimeout(c.life, startPatience)
	defer cancel()
	k := &contextKernel{owner: c, gone: make(chan struct{})}
	started, err := startKernelAt(ctx, c.slot, session, c.reaper, k)
	switch {
	case err != nil && c.life.Err() != nil:
		return nil, errContextRemoved
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, userfiles.Refuse(link.CauseConflict, "the kernel %q did not answer within %s", c.spec.Kernelspec, startPatience)
	case err != nil:
		return nil, userfiles.Refuse(link.CauseConflict, "the context could not start %q: %s", c.spec.Kernelspec, lastBytes(err.Error()))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	k.kernel, c.kernel, c.lastUsed = started, k, time.Now().UTC()
	go k.clearUp()
	return k, nil
}

// lastBytes fits a kernel's last words into a refusal, whose end the host would cut.
func lastBytes(text string) string {
	const most = 800
	if len(text) <= most {
		return text
	}
	return fmt.Sprintf("… %s", text[len(text)-most:])
}

func (c *codeContext) restart(session link.KernelSpec) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.kill(c.kernel, link.EndRestarted)
	_, err := c.start(session)
	return err
}

// close fails the runs that wait, as each finds that no kernel will start.
func (c *codeContext) close() {
	c.cancel()
	c.changing.Lock()
	defer c.changing.Unlock()
	c.kill(c.kernel, link.EndRemoved)
}

func (c *codeContext) kill(k *contextKernel, reason link.EndReason) {
	if k == nil {
		return
	}
	c.mu.Lock()
	if k.isDeathKnown = true; k.reason == "" {
		k.reason = reason
	}
	c.mu.Unlock()
	if k.alive.Err() == nil {
		_ = syscall.Kill(k.pid, syscall.SIGKILL) // it may just have ended
	}
	<-k.gone
}

// renewLater leaves the work to the next run, so that a fork pays nothing for idle contexts.
func (c *codeContext) renewLater(reseeds bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.kernel; k != nil && c.spec.IsOurs {
		k.owesRenewal, k.owesReseed = true, k.owesReseed || reseeds
	}
}

// renewIfOwed needs no answer, since a kernel takes its requests in order.
func (k *contextKernel) renewIfOwed() {
	k.owner.mu.Lock()
	isOwed, reseeds := k.owesRenewal, k.owesReseed
	k.owesRenewal, k.owesReseed = false, false
	k.owner.mu.Unlock()
	if isOwed {
		k.send(wire.New(wire.Shell, "cellblock_request", link.AskSession, nil, map[string]any{"op": "renew", "reseed": reseeds}).Parts())
	}
}

func (k *contextKernel) interruptAsItLikes() {
	if k.owner.spec.InterruptsByMessage {
		go k.send(wire.New(wire.Control, "interrupt_request", link.AskSession, nil, struct{}{}).Parts())
	} else {
		_ = k.interrupt() // it may just have ended
	}
}

// clearUp ends what a kernel leaves running, unless its code told it to exit, as a script may
// after starting a server.
func (k *contextKernel) clearUp() {
	<-k.finished
	// A kernel may follow its interpreter into death.
	k.exit.OutOfMemory = k.exit.Code == 128+int(syscall.SIGKILL) && memoryVictim(k.pid) != 0
	k.owner.mu.Lock()
	sparesJobs := k.reason == link.EndAsked || (k.run != nil && k.run.look().isExit)
	k.owner.mu.Unlock()
	if !sparesJobs {
		killSession(k.pid)
	}
	k.sockets.connection.remove()
	close(k.gone)
}

func killSession(leader int) {
	processes, _ := os.ReadDir("/proc") // it can't fail
	for _, process := range processes {
		if pid, err := strconv.Atoi(process.Name()); err == nil {
			if its, _ := unix.Getsid(pid); its == leader {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
}

func (k *contextKernel) listener() *run {
	k.owner.mu.Lock()
	defer k.owner.mu.Unlock()
	return k.run
}

func (k *contextKernel) pace() {
	if r := k.listener(); r != nil {
		r.outbox.pace()
	}
}

func (k *contextKernel) put(parts [][]byte) {
	if r := k.listener(); r != nil {
		r.hear(parts)
	}
}

func (k *contextKernel) report(f link.Frame) {
	if r := k.listener(); r != nil && f.Kind == link.KindGap { // its end tells a run of an exit
		r.outbox.report(f)
	}
}
