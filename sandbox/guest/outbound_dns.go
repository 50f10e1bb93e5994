package guest

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cellblock/cellblock/sandbox/link"
)

const maxLookups = 32

// start answers DNS where resolvers ask when resolv.conf is empty or missing.
func (o *outbound) start() error {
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
				if reply, err := o.answerDNS(query[:n]); err == nil {
					_, _ = socket.WriteToUDPAddrPort(reply, from)
				}
			}()
		}
	}()
	return nil
}

func (o *outbound) answerDNS(query []byte) ([]byte, error) {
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
	stream, answer, err := o.ask(link.Target{Host: name})
	if err != nil {
		reply.RCode = dnsmessage.RCodeServerFailure
		return reply.Pack()
	}
	link.Abort(stream)
	if answer.Error != "" {
		reply.RCode = dnsmessage.RCodeNameError
		return reply.Pack()
	}
	reply.Answers = []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
		Body:   &dnsmessage.AResource{A: o.standInFor(name, answer.Ports).As4()},
	}}
	return reply.Pack()
}
