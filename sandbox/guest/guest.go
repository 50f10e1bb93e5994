// Package guest is process 1 of a sandbox. It starts the kernel as an
// unprivileged user, speaks ZeroMQ to it, and serves the host over the link.
// It is the server's own package.
package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"github.com/hashicorp/yamux"

	"github.com/cellblock/cellblock/sandbox/guest/userfiles"
	"github.com/cellblock/cellblock/sandbox/link"
)

type guest struct {
	dialer   dialer
	reaper   *reaper
	outbox   *outbox
	commands commandTable
	contexts contextTable
	handover handover

	starting sync.Mutex // one kernel start at a time

	mu      sync.Mutex
	kernel  *kernel
	secrets []string
}

// Main runs the guest, or one of the roles in which it runs itself as the user.
// The guest itself returns only on failure.
func Main(args []string) error {
	if len(args) > 0 && (args[0] == launchRole || args[0] == kernelRole) {
		return launch(args[0], args[1:])
	}
	if len(args) > 0 && (args[0] == filesRole || args[0] == discardRole) {
		return actOnFiles(args[0], args[1:])
	}
	if len(args) > 0 && args[0] == kernelspecsRole {
		return tellKernelspecs()
	}
	if len(args) > 0 && args[0] == confineRole {
		return confine(args[1:])
	}
	if len(args) > 2 && args[0] == link.StepRole {
		return becomeStep(args[1], args[2:])
	}
	if os.Getpid() != 1 {
		return errors.New("this program runs only as process 1 of a Cellblock sandbox")
	}
	// Waking another thread is dear in gVisor, and one keeps up with any kernel.
	runtime.GOMAXPROCS(1)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	if err := makeUserFolders(); err != nil {
		return err
	}
	g := &guest{reaper: newReaper(), outbox: newOutbox()}
	if err := g.standApart(); err != nil {
		return err
	}
	if err := outside.start(g.askerAt); err != nil {
		return err
	}
	g.reportMemoryKills()
	g.watchListens()
	if err := g.dialer.watchCheckpoints(); err != nil {
		return err
	}
	link.Dial(context.Background(), g.dialer.dial, g.accept)
	return link.ErrClosed
}

// accept serves the host's streams until they are reset.
func (g *guest) accept(session *yamux.Session) {
	outside.use(session)
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go g.serve(stream)
	}
}

func (g *guest) serve(stream net.Conn) {
	defer link.Abort(stream)
	var request link.Request
	if link.ReadJSON(stream, &request) != nil {
		return
	}
	switch request.Op {
	case link.OpMessages:
		g.handover.thaw() // a gateway may have ended in the middle of a mirror
		g.serveMessages(stream, request.Cursor)
	case link.OpAsk:
		g.serveAsk(stream)
	case link.OpStart:
		respond(stream, link.Response{}, g.startKernel(request.Kernel))
	case link.OpInterrupt:
		k, err := g.runningKernel()
		if err == nil {
			err = k.interrupt()
		}
		respond(stream, link.Response{}, err)
	case link.OpConnect:
		serveConnect(stream, request.Port)
	case link.OpListeners:
		respond(stream, link.Response{Ports: userPorts()}, nil)
	case link.OpTrust:
		serveTrust(stream)
	case link.OpMarkTemplate:
		g.handover.markTemplate(request.Roots)
		respond(stream, link.Response{}, nil)
	case link.OpChanged:
		respond(stream, link.Response{HasFiles: g.handover.hasChanged(request.Roots)}, nil)
	case link.OpFreeze:
		g.handover.freeze()
		respond(stream, link.Response{}, nil)
	case link.OpThaw:
		g.handover.thaw()
		respond(stream, link.Response{}, nil)
	case link.OpFiles, link.OpMirror:
		g.serveFiles(stream, request)
	case link.OpRootCommand, link.OpRootFiles, link.OpRootMirror, link.OpHadRoot:
		g.serveRoot(stream, request)
	case link.OpCommand:
		g.serveCommand(stream, request)
	case link.OpContext:
		g.serveContext(stream, request)
	default:
		respond(stream, link.Response{}, fmt.Errorf("%w %q", link.ErrUnknownOp, request.Op))
	}
}

// respond reports whether the stream can go on.
func respond(stream net.Conn, response link.Response, err error) bool {
	response.Version = link.Version
	if err != nil {
		response.Error, response.Cause = err.Error(), userfiles.CauseOf(err)
	}
	return link.WriteJSON(stream, response) == nil && err == nil
}

func (g *guest) runningKernel() (*kernel, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.kernel == nil {
		return nil, errors.New("no kernel is running")
	}
	return g.kernel, nil
}

// startKernel only ends the user's processes if the spec has no command, as that of an image without a kernel.
func (g *guest) startKernel(spec *link.KernelSpec) error {
	if spec == nil {
		return errors.New("the kernel has no spec")
	}
	g.handover.thaw() // first, since an earlier start may have been frozen
	g.starting.Lock()
	defer g.starting.Unlock()
	g.mu.Lock()
	old := g.kernel
	g.kernel = nil
	g.mu.Unlock()
	g.contexts.removeAll()
	g.reaper.killAll()
	if old != nil {
		<-old.finished
	}
	if len(spec.Argv) == 0 {
		return nil
	}
	k, err := startKernel(*spec, g.reaper, g.outbox)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.kernel = k
	return err
}
