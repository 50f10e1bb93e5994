package guest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	nudgeInterval = 100 * time.Millisecond
	// lastWordsWait bounds the wait for a dead kernel's sockets, which a child
	// of it may hold open.
	lastWordsWait = 200 * time.Millisecond
	maxInfoBytes  = 64 << 10
	firstProd     = 25 * time.Millisecond
	lastProd      = 2 * time.Second
)

// A sink takes what a kernel says. The session's own kernel has the guest's outbox.
type sink interface {
	pace()
	put(parts [][]byte)
	report(f link.Frame)
}

// A kernel is one kernel process and the connection to it.
type kernel struct {
	pid      int
	outbox   sink
	sockets  *sockets
	output   *descriptors
	alive    context.Context // ends with the process
	heard    chan struct{}   // closed at the first iopub message
	hearing  sync.Once
	finished chan struct{} // closed once exit is set and reported
	exit     link.Exit

	shellReplies atomic.Int64

	mu         sync.Mutex
	asks       map[string]chan *wire.Message
	info       json.RawMessage
	lastHeader []byte
	lastCell   []byte // the header of the latest execute_request
}

func startKernel(spec link.KernelSpec, reaper *reaper, out *outbox) (*kernel, error) {
	_ = leaveStartingRoom() // most starts don't need it
	return startKernelAt(context.Background(), 0, spec, reaper, out)
}

// startKernelAt gives up when ctx ends. No two kernels may have one slot at a time.
func startKernelAt(ctx context.Context, slot int, spec link.KernelSpec, reaper *reaper, out sink) (*kernel, error) {
	connection, err := writeConnectionFile(spec.TCP, slot)
	if err != nil {
		return nil, err
	}
	defer connection.withdraw()
	if spec.AsRoot {
		if err := connection.keepForRoot(); err != nil {
			return nil, err
		}
	}
	argv := make([]string, len(spec.Argv))
	for i, arg := range spec.Argv {
		argv[i] = strings.ReplaceAll(arg, "{connection_file}", connection.path)
	}
	stderr, stderrTail, err := newTail()
	if err != nil {
		return nil, err
	}
	_ = stderr.Chown(userID, userID) // or /dev/stderr could not be opened
	pid, ended, err := reaper.startRole(kernelRole, spec, argv, [3]*os.File{nil, nil, stderr}, false)
	_ = stderr.Close()
	if err != nil {
		return nil, fmt.Errorf("start the kernel: %w", err)
	}
	alive, died := context.WithCancel(context.Background())
	k := &kernel{
		pid: pid, outbox: out, alive: alive, asks: map[string]chan *wire.Message{},
		heard: make(chan struct{}), finished: make(chan struct{}),
	}
	k.sockets = newSockets(connection)
	k.output = &descriptors{publish: k.publishText, lastWords: stderrTail}
	k.sockets.readers.Go(func() { k.output.offer(alive, connection.descriptors) })
	go func() {
		status := <-ended
		died()
		k.sockets.close(lastWordsWait)
		k.output.close()
		k.exit = describeExit(status, stderrTail.text(lastWordsWait))
		k.exit.OutOfMemory = memoryVictim(pid) == pid
		out.report(link.JSONFrame(link.KindExit, k.exit))
		close(k.finished)
	}()
	kill := func() { _ = syscall.Kill(-pid, syscall.SIGKILL) }
	defer context.AfterFunc(ctx, kill)()
	if k.sockets.connect(alive, k.receive) != nil || !k.awaitIOPub() {
		kill()
		<-k.finished
		connection.remove()
		return nil, fmt.Errorf("the kernel ended while starting (exit code %d): %s", k.exit.Code, k.exit.Stderr)
	}
	noteKernelListeners(pid)
	return k, nil
}

// awaitIOPub asks for the kernel's info until iopub speaks too, because that socket
// drops everything until our subscription has reached it.
func (k *kernel) awaitIOPub() bool {
	for {
		reply := k.ask(k.alive, wire.New(wire.Shell, "kernel_info_request", link.AskSession, nil, struct{}{}))
		if reply == nil {
			return false
		}
		if len(reply.Content) <= maxInfoBytes {
			k.mu.Lock()
			k.info = reply.Content
			k.mu.Unlock()
		}
		select {
		case <-k.heard:
			return true
		case <-time.After(nudgeInterval):
		}
	}
}

func (k *kernel) identity() (info json.RawMessage, session string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.info, wire.Text(k.lastHeader, "session")
}

// repeatExit reports a death again, for a host that may not know of it.
func (k *kernel) repeatExit() {
	if k.alive.Err() != nil {
		<-k.finished
		k.outbox.report(link.JSONFrame(link.KindExit, k.exit))
	}
}

func (k *kernel) interrupt() error {
	go k.deliverSignal(k.shellReplies.Load())
	return syscall.Kill(-k.pid, syscall.SIGINT)
}

// deliverSignal ends the main thread's system calls until the interrupted cell replies.
// Python only notes a signal, so one that comes just before a sleep begins, or that
// gVisor gives to another thread, would wait for the sleep's end. A kernel without
// a handler for SIGURG never notices it.
func (k *kernel) deliverSignal(repliesBefore int64) {
	for delay := firstProd; delay <= lastProd && wait.Sleep(k.alive, delay) && k.shellReplies.Load() == repliesBefore; delay *= 2 {
		_ = syscall.Tgkill(k.pid, k.pid, syscall.SIGURG) // it may just have ended
	}
}

func (k *kernel) send(parts [][]byte) {
	if bytes.Contains(parts[1], []byte(`"execute_request"`)) {
		k.mu.Lock()
		k.lastCell = bytes.Clone(parts[1]) // or it would keep the whole frame
		k.mu.Unlock()
	}
	k.sockets.send(k.alive, parts)
}

// publishText sends text in the kernel's name. A nil parent stands for the latest cell.
func (k *kernel) publishText(name string, text, parent []byte) {
	k.mu.Lock()
	if parent == nil {
		parent = k.lastCell
	}
	header := k.lastHeader
	k.mu.Unlock()
	m := wire.New(wire.IOPub, "stream", wire.Text(header, "session"), nil, nil)
	if m.Content = wire.StreamContent(name, text); parent != nil {
		m.Parent = parent
	}
	k.forward(m.Parts(), true)
}

// ask returns the reply to a private request, or nil if none can come.
func (k *kernel) ask(ctx context.Context, request *wire.Message) *wire.Message {
	answer := make(chan *wire.Message, 1)
	k.mu.Lock()
	k.asks[request.ID] = answer
	k.mu.Unlock()
	defer func() {
		k.mu.Lock()
		delete(k.asks, request.ID)
		k.mu.Unlock()
	}()
	k.send(request.Parts())
	select {
	case reply := <-answer:
		return reply
	case <-ctx.Done():
	case <-k.alive.Done():
	}
	return nil
}

// receive takes each message from the kernel. Most pass unread: the host checks
// them, since it can't trust the guest's word anyway. size counts also the
// bytes that were too many to keep.
func (k *kernel) receive(parts [][]byte, size int64) {
	isIOPub := wire.Channel(parts[0]) == wire.IOPub
	if wire.Channel(parts[0]) == wire.Shell {
		k.shellReplies.Add(1)
		if _, isMain := k.outbox.(*outbox); isMain {
			k.reportListens()
		}
	}
	if isIOPub {
		k.hearing.Do(func() { close(k.heard) })
	} else {
		k.mu.Lock()
		k.lastHeader = parts[1]
		k.mu.Unlock()
	}
	if isIOPub && bytes.Contains(parts[1], []byte(markType)) && wire.Text(parts[1], "msg_type") == markType {
		k.output.mark(parts[2])
		return
	}
	if size <= wire.StreamPieceBytes && !bytes.Contains(parts[2], []byte(link.AskSession)) {
		k.forward(parts, isIOPub)
		return
	}
	m, err := wire.FromParts(parts)
	if m == nil || k.takePrivate(m) {
		return
	}
	if err != nil && isIOPub && size <= wire.MaxMessageBytes {
		k.forward(parts, true) // the host tells the cell what is wrong with it
		return
	}
	if size <= maxKernelMessageBytes && err == nil {
		if pieces := wire.SplitStream(m); len(pieces) > 1 || size <= wire.MaxMessageBytes {
			for _, piece := range pieces {
				k.forward(piece.Parts(), isIOPub)
			}
			return
		}
	}
	k.outbox.report(link.JSONFrame(link.KindGap, link.Gap{ParentID: m.ParentID, Messages: 1, Bytes: size, TooLarge: true}))
	if !isIOPub {
		k.forward(tooLargeReply(m).Parts(), false)
	}
}

func (k *kernel) forward(parts [][]byte, isIOPub bool) {
	if isIOPub {
		k.outbox.pace()
	}
	k.outbox.put(parts)
}

// takePrivate reports whether m belongs to a request sent with ask. Output is
// never private: a kernel may file a thread's print under any recent request.
func (k *kernel) takePrivate(m *wire.Message) bool {
	if wire.Text(m.Parent, "session") != link.AskSession {
		return false
	}
	if m.Channel == wire.IOPub {
		return m.Type == "status"
	}
	if m.Size() > wire.MaxMessageBytes {
		m = tooLargeReply(m)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	select {
	case k.asks[m.ParentID] <- m:
	default:
	}
	return true
}

func tooLargeReply(m *wire.Message) *wire.Message {
	reply := *m
	reply.Metadata, reply.Buffers = []byte("{}"), nil
	reply.Content = fmt.Appendf(nil,
		`{"status":"error","ename":"MessageTooLarge","evalue":"The kernel's reply is over the limit of %d MiB.","traceback":[]}`,
		wire.MaxMessageBytes>>20)
	return &reply
}
