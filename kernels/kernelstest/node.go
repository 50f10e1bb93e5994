// Package kernelstest runs gateways on fake machines, for tests alone. It needs the fake
// clock of a testing/synctest bubble. Run is for one test, and Node for whoever needs more.
package kernelstest

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/sessiontest"
)

// A Node is a computer on which one gateway after another runs.
type Node struct {
	Name  string
	Host  *fake.Host
	Store *sessiontest.Store
	Blobs *sessiontest.Blobs
	// Gate is passed by every call to a machine, the store or the blobs, and by every flush of the journal.
	Gate fake.Gate
	// Dir is a real folder, for the few files that a gateway writes by itself.
	Dir string
	Log *slog.Logger
	// Configure, if set, is called before each manager opens. What it returns, unless nil, is called after that has closed.
	Configure func(*Gateway, *kernels.Config) (cleanUp func())

	disk *sessiontest.Disk
}

// A Gateway is one run of a gateway. Its fields are set once Ready has succeeded.
type Gateway struct {
	Manager *kernels.Manager
	Book    *session.Book
	Blobs   blob.Store

	node    *Node
	process *fake.Process
	opened  chan struct{}
	openErr error
	stop    chan bool // whether to hibernate
	ended   chan struct{}
	stopErr error
	kill    func()
}

// Start begins a gateway, and doesn't wait for it. The last one must have been killed, or have ended.
func (n *Node) Start() *Gateway {
	if n.disk == nil {
		n.disk = &sessiontest.Disk{}
	}
	g := &Gateway{
		node: n, process: fake.NewProcess(n.Name, n.Gate),
		opened: make(chan struct{}), stop: make(chan bool, 1), ended: make(chan struct{}),
	}
	g.kill = sync.OnceFunc(g.cutOff)
	go g.run(n.disk.Open(), n.Dir)
	return g
}

func (g *Gateway) run(folder session.Folder, dir string) {
	defer close(g.ended)
	defer g.process.Kill()
	cleanUp, err := g.open(folder, dir)
	g.openErr = err
	if close(g.opened); err == nil {
		var hibernate bool
		select {
		case hibernate = <-g.stop:
		case <-g.Context().Done():
		}
		g.stopErr = g.Manager.Close(g.Context(), hibernate)
	}
	if cleanUp != nil {
		cleanUp()
	}
	if g.Book != nil {
		g.stopErr = errors.Join(g.stopErr, g.Book.Close())
	}
}

func (g *Gateway) open(folder session.Folder, dir string) (cleanUp func(), err error) {
	n, ctx := g.node, g.Context()
	folder.Writing = &gatedLock{Locker: folder.Writing, process: g.process}
	g.Blobs = gatedBlobs{n.Blobs, g.process}
	if g.Book, err = session.OpenBookIn(ctx, folder, gatedStore{n.Store, g.process}, g.Blobs, n.Log); err != nil {
		return nil, err
	}
	cfg := kernels.Config{
		Node: n.Name, Cluster: kernels.SingleNode{Dir: filepath.Join(dir, "handoffs")}, Images: oneImage{}, Book: g.Book, Log: n.Log,
		DataDir: dir, RecordingsDir: filepath.Join(dir, "recordings"), HistoryOutputBytes: 1 << 20,
		DefaultProfile: "default", Profiles: map[string]kernels.Profile{
			"default": {UndoSteps: 20, Limits: policy.Limits{CPUs: 1, MemoryBytes: 1 << 30, DiskBytes: 1 << 30, Processes: 64, CodeBytes: 16 << 20}},
		},
	}
	if cfg.Machines, cfg.Snapshots = n.Host.Serve(g.process); n.Configure != nil {
		cleanUp = n.Configure(g, &cfg)
	}
	g.Manager, err = kernels.Open(ctx, cfg)
	return cleanUp, err
}

// Ready waits until the gateway has taken over its sessions, or has failed to.
func (g *Gateway) Ready() error {
	<-g.opened
	return g.openErr
}

// Context ends when the gateway is killed or has stopped.
func (g *Gateway) Context() context.Context { return g.process.Context() }

// IsAlive is false from then on. No client would hear what the gateway says after that.
func (g *Gateway) IsAlive() bool { return g.process.IsAlive() }

// Stop is an orderly end, which it waits for.
func (g *Gateway) Stop(hibernate bool) error {
	select {
	case g.stop <- hibernate:
	default: // it is stopping already
	}
	return g.Wait()
}

// Wait returns once all of the gateway's goroutines are gone, with any failure of its stop.
func (g *Gateway) Wait() error {
	<-g.ended
	return g.stopErr
}

// Kill is kill -9. From now on nothing of the gateway reaches its journal, the store or
// a machine, and what it had not flushed is gone. Its goroutines end by themselves.
func (g *Gateway) Kill() {
	if g.IsAlive() {
		g.kill()
	}
}

// cutOff leaves the dying gateway the old disk and folder to write to.
func (g *Gateway) cutOff() {
	n := g.node
	copied := n.Dir + "+"
	if err := os.CopyFS(copied, os.DirFS(n.Dir)); err != nil {
		panic(err)
	}
	n.disk, n.Dir = n.disk.Copy(), copied
	g.process.Kill()
}
