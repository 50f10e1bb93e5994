package client

import (
	"context"
	"net/http"
	"strconv"
)

// A Port is one that a session listens on, or that has been opened.
type Port struct {
	Port      int  `json:"port"`
	Listening bool `json:"listening"`
	// URL is empty unless the port is open. A private port's holds the secret that lets a caller in.
	URL    string `json:"url,omitempty"`
	Public bool   `json:"public,omitempty"`
}

// PortOptions say how a port is opened.
type PortOptions struct {
	// Public lets in anyone who knows the address.
	Public bool `json:"public,omitempty"`
}

// OpenPort gives a port a URL. Nothing need listen on it yet.
func (s *Session) OpenPort(ctx context.Context, port int, o *PortOptions) (*Port, error) {
	body := struct {
		Port int `json:"port"`
		PortOptions
	}{port, orZero(o)}
	return fetch[Port](ctx, s.client, s.post("/ports", body))
}

// Ports lists what is listening and what is open.
func (s *Session) Ports(ctx context.Context) ([]Port, error) {
	return fetchList[Port](ctx, s.client, s.get("/ports", nil), "ports")
}

// ClosePort ends a port's URL, and the connections that came through it.
func (s *Session) ClosePort(ctx context.Context, port int) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "/ports/"+strconv.Itoa(port), nil, nil))
}
