package guest

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	// acceptPatience is for a server whose backlog is full.
	acceptPatience = 30 * time.Second
)

// loopbacks are all that the host can connect to, so it never reaches a stand-in.
var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// serveConnect joins a stream to a server of the user's.
func serveConnect(stream net.Conn, port uint16) {
	conn, err := dialServer(port)
	if err == nil {
		defer conn.Close()
	}
	if respond(stream, link.Response{}, err) {
		_ = link.Splice(promptConn{conn}, link.NewTunnel(stream), func() {
			reset(conn)
			link.Abort(stream)
		})
	}
}

// A promptConn acknowledges what it reads at once. Otherwise gVisor waits 40 ms for an answer to carry
// that, and so does a server whose window is full, or that holds back a body until its head is acknowledged.
type promptConn struct{ *net.TCPConn }

func (c promptConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if raw, rawErr := c.SyscallConn(); n > 0 && rawErr == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	}
	return n, err
}

func dialServer(port uint16) (*net.TCPConn, error) {
	if mayBeInternal(port) && !slices.Contains(userPorts(), port) {
		return nil, link.ErrNoListener
	}
	dialer := net.Dialer{Timeout: acceptPatience, KeepAlive: -1} // probes would wake an idle sandbox
	for _, address := range loopbacks {
		conn, err := dialer.Dial("tcp", netip.AddrPortFrom(address, port).String())
		if err == nil {
			return conn.(*net.TCPConn), nil
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, err
		}
	}
	return nil, link.ErrNoListener
}

// watchListens hears of servers that start while no cell is about to end.
func (g *guest) watchListens() {
	listens := make(chan os.Signal, 1)
	signal.Notify(listens, syscall.Signal(abi.ListenSignal))
	go func() {
		for range listens {
			if k, err := g.runningKernel(); err == nil {
				k.reportListens()
			} else {
				for nextListen() > 0 {
				}
			}
			time.Sleep(10 * time.Millisecond) // a flood must leave time for the kernel's messages
		}
	}()
}

func nextListen() int {
	listen, _ := unix.PrctlRetInt(abi.NextListen, 0, 0, 0, 0)
	return listen
}

// reportingListens keeps a cell's reply behind a report that is under way.
var reportingListens sync.Mutex

// reportListens tells the host of the servers that the kernel's code has started. It comes
// before each reply, and costs one system call if there are none.
func (k *kernel) reportListens() {
	reportingListens.Lock()
	defer reportingListens.Unlock()
	var begun []int
	for len(begun) < 32 {
		listen := nextListen()
		if listen <= 0 {
			break
		}
		begun = append(begun, listen)
	}
	if begun = slices.DeleteFunc(begun, func(listen int) bool { return !k.hasStarted(listen >> 16) }); len(begun) == 0 {
		return
	}
	k.mu.Lock()
	cell := wire.Text(k.lastCell, "msg_id")
	k.mu.Unlock()
	for _, port := range userPorts() {
		if slices.ContainsFunc(begun, func(listen int) bool { return uint16(listen) == port }) {
			k.outbox.report(link.JSONFrame(link.KindListening, link.Listening{Port: port, Cell: cell}))
		}
	}
}

// hasStarted says that a process is the kernel or comes from it, and so not from a command.
func (k *kernel) hasStarted(pid int) bool {
	for range maxAncestors {
		parent, session := familyOf(pid)
		if pid = parent; session == k.pid || parent <= 1 {
			return session == k.pid
		}
	}
	return false
}
