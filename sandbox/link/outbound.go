package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/hashicorp/yamux"
)

// OpTrust sets the certificate authority that the sandbox trusts besides its
// image's. After the Response the host sends the PEM as a JSON string, and the
// guest answers with a second Response.
const OpTrust Op = "trust"

// Where the guest writes what Trust gives it.
const (
	// AuthorityPath holds the authority alone.
	AuthorityPath = "/etc/cellblock/ca.pem"
	// BundlePath holds the image's authorities too.
	BundlePath = "/etc/cellblock/ca-bundle.pem"
)

// MaxTunnels is the most connections that one sandbox can have open.
const MaxTunnels = 256

const (
	maxOutboundStreams = MaxTunnels + 64 // the rest are look-ups
	maxLiveStreams     = 2 * MaxTunnels
	maxTargetBytes     = 2 << 10
	targetPatience     = 30 * time.Second
)

// A Target opens every stream that the guest starts. Without a port it asks
// whether the name is allowed; with one it asks for a connection.
type Target struct {
	Host string `json:"host"`
	Port uint16 `json:"port,omitempty"`
	// LikelyPort is what the asker's command line names with the host of a look-up.
	LikelyPort uint16 `json:"likely_port,omitempty"`
	// IsApart says that the asker is no cell, and that the guest passes a refusal on to it.
	IsApart  bool     `json:"apart,omitempty"`
	Question Question `json:"question,omitempty"`
}

// An Answer is the host's reply to a Target. A Tunnel follows one that grants a connection.
type Answer struct {
	Error string `json:"error,omitempty"`
	// Ports are those on which the guest should listen for a name.
	Ports []uint16 `json:"ports,omitempty"`
	// IsEarly marks the Error of a Question that is worth asking again.
	IsEarly bool `json:"early,omitempty"`
	Apt     *Apt `json:"apt,omitempty"`
}

// An OutboundHandler answers a Target with WriteJSON. The stream ends when it returns.
type OutboundHandler func(stream net.Conn, target Target)

// HandleOutbound says who serves the guest's streams from now on. Until it is
// called, and with nil, all are refused.
func (l *Listener) HandleOutbound(handler OutboundHandler) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbound = handler
}

func (l *Listener) acceptOutbound(session *yamux.Session) {
	for {
		// A stream keeps its buffer until the guest closes it too, or a minute passes.
		for session.NumStreams() >= maxLiveStreams && !session.IsClosed() {
			time.Sleep(10 * retryPause)
		}
		select {
		case l.outboundSlots <- struct{}{}:
		case <-session.CloseChan():
			return
		}
		stream, err := session.Accept()
		if err != nil {
			<-l.outboundSlots
			return
		}
		go func() {
			defer func() { <-l.outboundSlots }()
			defer Abort(stream)
			l.serveOutbound(stream)
		}()
	}
}

func (l *Listener) serveOutbound(stream net.Conn) {
	_ = stream.SetReadDeadline(time.Now().Add(targetPatience))
	var target Target
	if body, err := readSized(stream, maxTargetBytes); err != nil || json.Unmarshal(body, &target) != nil {
		return
	}
	_ = stream.SetReadDeadline(time.Time{})
	if target.Question != "" {
		l.answer(stream, target.Question)
		return
	}
	l.mu.Lock()
	handler := l.outbound
	l.mu.Unlock()
	if handler == nil {
		_ = WriteJSON(stream, Answer{Error: "this session has no network"})
		return
	}
	handler(stream, target)
}

// Trust makes the sandbox trust a certificate authority, in place of any given
// before. An empty one withdraws the trust.
func (l *Listener) Trust(ctx context.Context, authorityPEM []byte) error {
	for {
		stream, response, err := l.Open(ctx, Request{Op: OpTrust})
		if err != nil {
			return err
		}
		stop := context.AfterFunc(ctx, func() { Abort(stream) })
		if err = WriteJSON(stream, string(authorityPEM)); err == nil {
			err = ReadJSON(stream, &response)
		}
		stop()
		Abort(stream)
		switch {
		case err == nil && response.Error != "":
			return fmt.Errorf("install the certificate authority: %s", response.Error)
		case err == nil || errors.Is(err, ErrProtocol):
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		time.Sleep(retryPause)
	}
}
