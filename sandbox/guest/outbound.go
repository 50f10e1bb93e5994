package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	maxStandIns = 128
	// linkPatience lets a connection wait out a restore or a gateway's restart.
	linkPatience    = 4 * time.Second
	answerPatience  = time.Minute
	refusalPatience = time.Second
)

// standInRange is a part of loopback that programs don't choose for themselves.
var standInRange = netip.MustParsePrefix(abi.StandIns)

var httpRequestStart = regexp.MustCompile(`^[A-Z]{3,10} /`)

// outside is the sandbox's way out. It knows no rules: it asks the host about
// every name and connection, so a restored sandbox obeys its new session.
var outside = outbound{slots: make(chan struct{}, link.MaxTunnels), last: standInRange.Addr()}

type outbound struct {
	slots   chan struct{} // one for each open connection
	askerAt func(kind int, port uint16) asker

	mu       sync.Mutex
	session  *yamux.Session
	standIns []*standIn // the most recently looked up is last
	last     netip.Addr
}

// A standIn is a loopback address that plays the part of one outside host.
type standIn struct {
	name      string
	address   netip.Addr
	listeners map[uint16]*net.TCPListener
}

func (o *outbound) use(session *yamux.Session) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.session = session
}

// ask returns the host's answer and the stream that it came on.
func (o *outbound) ask(target link.Target) (net.Conn, link.Answer, error) {
	for deadline := time.Now().Add(linkPatience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		o.mu.Lock()
		session := o.session
		o.mu.Unlock()
		if session == nil {
			continue
		}
		stream, err := session.Open()
		if err != nil {
			continue
		}
		var answer link.Answer
		_ = stream.SetDeadline(time.Now().Add(answerPatience))
		if link.WriteJSON(stream, target) == nil && link.ReadJSON(stream, &answer) == nil {
			_ = stream.SetDeadline(time.Time{})
			return stream, answer, nil
		}
		link.Abort(stream)
	}
	return nil, link.Answer{}, errors.New("the gateway is away")
}

// standInFor returns the name's address, which now listens on the ports.
func (o *outbound) standInFor(name string, ports []uint16) netip.Addr {
	o.mu.Lock()
	defer o.mu.Unlock()
	var s *standIn
	if i := slices.IndexFunc(o.standIns, func(s *standIn) bool { return s.name == name }); i >= 0 {
		s = o.standIns[i]
		o.standIns = slices.Delete(o.standIns, i, i+1)
	} else {
		// A fresh address, so that one which a program remembers never leads to another host.
		if o.last = o.last.Next(); !standInRange.Contains(o.last) {
			o.last = standInRange.Addr().Next()
		}
		s = &standIn{name: name, address: o.last, listeners: map[uint16]*net.TCPListener{}}
	}
	if o.standIns = append(o.standIns, s); len(o.standIns) > maxStandIns {
		for _, listener := range o.standIns[0].listeners {
			_ = listener.Close()
		}
		o.standIns = slices.Delete(o.standIns, 0, 1)
	}
	for _, port := range ports {
		if s.listeners[port] != nil {
			continue
		}
		if listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(s.address, port))); err == nil {
			s.listeners[port] = listener
			go o.accept(listener, link.Target{Host: name, Port: port})
		}
	}
	return s.address
}

func (o *outbound) accept(listener *net.TCPListener, target link.Target) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		select {
		case o.slots <- struct{}{}:
			go func() {
				defer func() { <-o.slots }()
				o.carry(conn, target)
			}()
		default:
			reset(conn)
			time.Sleep(time.Millisecond) // a flood must leave time for the kernel's messages
		}
	}
}

func (o *outbound) carry(conn *net.TCPConn, target link.Target) {
	defer conn.Close()
	from := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Port()
	if target.Port == abi.OtherPorts {
		wanted, _ := unix.PrctlRetInt(abi.WantedPort, unix.SOCK_STREAM, uintptr(from), 0, 0)
		target.Port = uint16(max(wanted, abi.OtherPorts))
	}
	who := o.askerAt(unix.SOCK_STREAM, from)
	target.IsApart = who.isApart
	stream, answer, err := o.ask(target)
	if err != nil {
		explain(conn, target, err.Error())
		return
	}
	defer link.Abort(stream)
	if answer.Error != "" {
		link.Abort(stream)
		who.tell(answer.Error)
		explain(conn, target, answer.Error)
		return
	}
	_ = link.Splice(conn, link.NewTunnel(stream), func() {
		reset(conn)
		link.Abort(stream)
	})
}

// explain gives the reason to a client that speaks HTTP, and resets any other.
func explain(conn *net.TCPConn, target link.Target, reason string) {
	patience := refusalPatience
	if target.Port == 80 { // elsewhere the client may be waiting for a greeting
		patience *= 5
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	start := make([]byte, 16)
	n, _ := conn.Read(start)
	if !httpRequestStart.Match(start[:n]) {
		reset(conn)
		return
	}
	var reply bytes.Buffer
	fmt.Fprintf(&reply, "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n"+
		"Content-Length: %d\r\n\r\n%s\n", len(reason)+1, reason)
	_, _ = reply.WriteTo(conn)
	_ = conn.CloseWrite()
	_, _ = io.Copy(io.Discard, conn) // closing on unread data would reset, and lose the reply
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
