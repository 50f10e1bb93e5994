package guest

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const maxLookups = 32

// start answers DNS where resolvers ask when resolv.conf is empty or missing.
func (o *outbound) start(askerAt func(kind int, port uint16) asker) error {
	o.askerAt = askerAt
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 53})
	if err != nil {
		return fmt.Errorf("listen for DNS: %w", err)
	}
	go func() {
		slots := make(chan struct{}, maxLookups)
		for {
			query := make([]byte, 512)
			n, from, err := socket.ReadFromUDPAddrPort(query)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				continue
			}
			slots <- struct{}{}
			go func() {
				defer func() { <-slots }()
				if reply, err := o.answerDNS(query[:n], from.Port()); err == nil {
					_, _ = socket.WriteToUDPAddrPort(reply, from)
				}
			}()
		}
	}()
	return nil
}

func (o *outbound) answerDNS(query []byte, from uint16) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil, errors.New("not a query")
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	if question.Type != dnsmessage.TypeA { // a stand-in has no other record
		return reply.Pack()
	}
	name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	who := o.askerAt(unix.SOCK_DGRAM, from)
	stream, answer, err := o.ask(who.lookUp(name))
	if err != nil {
		reply.RCode = dnsmessage.RCodeServerFailure
		return reply.Pack()
	}
	link.Abort(stream)
	if answer.Error != "" {
		who.tell(answer.Error)
		reply.RCode = dnsmessage.RCodeNameError
		return reply.Pack()
	}
	reply.Answers = []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
		Body:   &dnsmessage.AResource{A: o.standInFor(name, append(answer.Ports, abi.OtherPorts)).As4()},
	}}
	return reply.Pack()
}
