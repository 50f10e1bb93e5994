package locks

import (
	"errors"
	"maps"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/waiter"
)

// These bound the host descriptors, and the host kernel's locks for each, that a sandbox can take.
const maxMirrors, maxSpans = 4096, 1024

// Take these in order: taking, a table's mutex, mu.
var (
	// taking is held by whoever adds a lock to a table or to the host.
	taking sync.Mutex
	// mu guards mirrors, claims and their fields.
	mu      sync.Mutex
	mirrors = map[*lock.Locks]*mirror{}
)

// A mirror holds on the host what one of gVisor's lock tables holds in the sandbox.
type mirror struct {
	table *lock.Locks
	host  hostFile
	spans []span
	// users asked for locks. They are not referenced, and the mirror ends with the last.
	users map[*vfs.FileDescription]bool
	// isAhead is set while the host has a lock that the table is about to get.
	isAhead bool
	// claim is set while the host has none of the spans, after a restore.
	claim      *claim
	unlocked   chan struct{}
	isReported bool
}

func isClosed(file *vfs.FileDescription) bool { return file.ReadRefs() == 0 }

// mirrorOf needs taking.
func mirrorOf(file *vfs.FileDescription, isFlock bool) (*mirror, error) {
	if err := makeTables(file); err != nil {
		return nil, err
	}
	table := tableOf(file, isFlock)
	mu.Lock()
	m, isFull := mirrors[table], len(mirrors) >= maxMirrors
	if m != nil {
		m.users[file] = true
	}
	mu.Unlock()
	if m != nil {
		return m, nil
	}
	if isFull {
		return nil, linuxerr.ENOLCK
	}
	// A later lock may be of the other type, and can't be held through another descriptor.
	fd, err := reopen(file, unix.O_RDWR, file.StatusFlags()&unix.O_ACCMODE)
	if err != nil {
		return nil, linuxerr.ENOLCK
	}
	m = &mirror{table: table, host: hostFile{fd: fd, isFlock: isFlock}, users: map[*vfs.FileDescription]bool{file: true}, unlocked: make(chan struct{}, 1)}
	if !isFlock && isWALIndex(pathOf(file)) {
		m.host.machine = thisMachine
	}
	watch(table)
	mu.Lock()
	defer mu.Unlock()
	mirrors[table] = m
	return m, nil
}

// A watcher stays with its table for good, through checkpoints too.
type watcher struct{ table *lock.Locks }

func watch(table *lock.Locks) {
	const ours = waiter.EventPri // gVisor's waiters ask only for EventIn
	if waitersOf(table).Events()&ours == 0 {
		entry := new(waiter.Entry)
		entry.Init(&watcher{table}, waiter.EventIn|ours)
		waitersOf(table).EventRegister(entry)
	}
}

// NotifyEvent implements waiter.EventListener.
func (w *watcher) NotifyEvent(waiter.EventMask) {
	mu.Lock()
	defer mu.Unlock()
	if m := mirrors[w.table]; m != nil && !m.isAhead {
		if len(m.spans) > 0 { // else a waiter whose flock has failed would wake itself
			select {
			case m.unlocked <- struct{}{}:
			default:
			}
		}
		m.follow()
	}
}

// follow lets go of what the table no longer has. It needs the table's mutex, and mu.
func (m *mirror) follow() {
	spans := spansOf(m.table)
	if len(spans) == 0 && len(m.spans) > 0 {
		m.host.unlockAll()
	} else {
		for _, r := range without(m.spans, spans) {
			m.host.unlock(r)
		}
	}
	m.spans = spans
	maps.DeleteFunc(m.users, func(file *vfs.FileDescription, _ bool) bool { return isClosed(file) })
	if len(m.users) == 0 {
		_ = unix.Close(m.host.fd)
		m.spans = nil
		delete(mirrors, m.table)
	}
}

func (m *mirror) catchUp() {
	mutexOf(m.table).Lock()
	defer mutexOf(m.table).Unlock()
	mu.Lock()
	defer mu.Unlock()
	m.isAhead = false
	m.follow()
}

// A request is for one lock.
type request struct {
	span
	file    *vfs.FileDescription
	owner   lock.UniqueID
	pid     int32
	isFlock bool
}

// mirror gives one that holds all of its spans on the host.
func (r request) mirror(t *kernel.Task) (*mirror, error) {
	if err := admit(t, r.file); err != nil {
		return nil, err
	}
	keepInCheckpoints(t.Kernel())
	taking.Lock()
	m, err := mirrorOf(r.file, r.isFlock)
	taking.Unlock()
	if err != nil {
		return nil, err
	}
	mu.Lock()
	c := m.claim
	mu.Unlock()
	return m, c.await(t)
}

// test finds a lock outside the sandbox that is in the way.
func (r request) test(t *kernel.Task) (unix.Flock_t, error) {
	m, err := r.mirror(t)
	if err != nil {
		return unix.Flock_t{}, err
	}
	return m.host.fcntl(unix.F_OFD_GETLK, r.LockRange, r.kind())
}

func (r request) take(t *kernel.Task, waits bool) error {
	m, err := r.mirror(t)
	if err != nil {
		return err
	}
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		if err := r.try(t, m); !waits || !errors.Is(err, unix.EAGAIN) {
			return err
		}
		if _, _ = t.BlockWithTimeout(m.unlocked, true, pause); t.Interrupted() {
			return linuxerr.ERESTARTSYS
		}
	}
}

// try asks the host only if no one in the sandbox is in the way. Then all of the
// range is to have the request's type, so one call does it.
func (r request) try(t *kernel.Task, m *mirror) error {
	kind := lock.ReadLock
	if r.isWrite {
		kind = lock.WriteLock
	}
	taking.Lock()
	defer taking.Unlock()
	if m.table.TestRegion(t, r.owner, kind, r.LockRange).Type != linux.F_UNLCK {
		return unix.EAGAIN
	}
	err := m.goAhead(r)
	defer m.catchUp()
	switch {
	case err != nil && r.isFlock:
		m.table.UnlockRegion(r.owner, wholeFile) // as the host has, if it was to be changed
		return err
	case err != nil:
		return err
	case r.isFlock:
		return r.file.LockBSD(t, r.pid, kind, false)
	}
	return r.file.LockPOSIX(t, r.owner, r.pid, kind, r.LockRange, false)
}

func (m *mirror) goAhead(r request) error {
	mu.Lock()
	defer mu.Unlock()
	if len(m.spans) >= maxSpans {
		return linuxerr.ENOLCK
	}
	err := m.host.lock(r.span, len(m.spans) == 0)
	if m.isAhead = err == nil; err != nil && len(m.spans) == 0 {
		m.host.unlockAll()
	}
	if !errors.Is(err, errOtherMachine) {
		return err
	}
	if !m.isReported {
		m.isReported = true
		report("node", pathOf(r.file))
	}
	return unix.EAGAIN
}
