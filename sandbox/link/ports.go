package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

const (
	// OpConnect connects to Request.Port on the sandbox's loopback. A Tunnel follows the Response.
	OpConnect Op = "connect"
	// OpListeners asks for the ports on which OpConnect would find a server.
	OpListeners Op = "listeners"
)

// MaxListeners is the most ports that OpListeners gives.
const MaxListeners = 1024

// ErrNoListener means that no server of the user's is on a port. Its text is part of the protocol.
var ErrNoListener = errors.New("nothing is listening")

// A Listening is the payload of KindListening.
type Listening struct {
	Port uint16 `json:"port"`
	// Cell is the id of the latest execute_request.
	Cell string `json:"cell,omitempty"`
}

// Connect opens a connection to a server in the sandbox. ctx bounds only the opening.
func (l *Listener) Connect(ctx context.Context, port uint16) (*Tunnel, error) {
	stream, response, err := l.Open(ctx, Request{Op: OpConnect, Port: port})
	switch {
	case err == nil:
		return NewTunnel(stream), nil
	case response.Error == ErrNoListener.Error():
		return nil, fmt.Errorf("%w on port %d of the session", ErrNoListener, port)
	case response.Error != "" && !errors.Is(err, ErrUnknownOp):
		return nil, fmt.Errorf("connect to port %d: %.200s", port, response.Error)
	}
	return nil, err
}

// Listeners gives the ports of the user's servers, in order.
func (l *Listener) Listeners(ctx context.Context) ([]uint16, error) {
	response, err := l.call(ctx, Request{Op: OpListeners})
	ports := response.Ports[:min(len(response.Ports), MaxListeners)]
	slices.Sort(ports)
	return slices.DeleteFunc(slices.Compact(ports), func(port uint16) bool { return port == 0 }), err
}
