package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/cellblock/cellblock/internal/wsconn"
)

// A Port is one that a session listens on, or that has been opened.
type Port struct {
	Port      int  `json:"port"`
	Listening bool `json:"listening"`
	// URL is empty unless the port is open. A private port's holds the secret that lets a caller in.
	URL string `json:"url,omitempty"`
	// Secret can go in the header Cellblock-Secret instead. Only a token that could open the port is given it.
	Secret string `json:"secret,omitempty"`
	// These are as in [PortOptions].
	Public bool   `json:"public,omitempty"`
	Host   string `json:"host,omitempty"`
	HTTPS  bool   `json:"https,omitempty"`
}

// PortOptions say how a port is opened.
type PortOptions struct {
	// Public lets in anyone who knows the address.
	Public bool `json:"public,omitempty"`
	// Host is the Host header that the server gets, by default "localhost:${PORT}". "${HOST}" is the one that the client sent.
	Host string `json:"host,omitempty"`
	// HTTPS says that the server speaks TLS. Its certificate is not checked.
	HTTPS bool `json:"https,omitempty"`
}

// OpenPort gives a port a URL. Nothing need listen on it yet.
func (s *Session) OpenPort(ctx context.Context, port int, o *PortOptions) (*Port, error) {
	body := struct {
		Port int `json:"port"`
		PortOptions
	}{port, orZero(o)}
	return fetch[Port](ctx, s.client, s.post("/ports", body))
}

// Ports lists what is listening and what is open. It wakes the session.
func (s *Session) Ports(ctx context.Context) ([]Port, error) {
	return fetchList[Port](ctx, s.client, s.get("/ports", nil), "ports")
}

// ClosePort ends a port's URL, and the connections that came through it.
func (s *Session) ClosePort(ctx context.Context, port int) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "/ports/"+strconv.Itoa(port), nil, nil))
}

// OpenAllPorts gives every port a URL, each with its own secret. One that is open by itself keeps its options.
func (s *Session) OpenAllPorts(ctx context.Context, o *PortOptions) error {
	return s.client.send(ctx, s.call(http.MethodPut, "/ports/all", nil, orZero(o)))
}

// CloseAllPorts closes every port, however it was opened.
func (s *Session) CloseAllPorts(ctx context.Context) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "/ports/all", nil, nil))
}

// A PortConn is a TCP connection to a server in a session. It serves one reader and one writer at
// a time. It lasts through checkpoints, and breaks when the session sleeps, moves or is rolled back.
type PortConn struct{ conn *wsconn.Conn }

// DialPort connects to a port, which need not be open. If nothing listens there, it gives [ErrConflict].
// ctx bounds only the dialling. Of the client's HTTPClient, it uses what [Session.OpenTerminal] does.
func (s *Session) DialPort(ctx context.Context, port int) (*PortConn, error) {
	socket, err := s.client.dialSocket(ctx, s.get("/ports/"+strconv.Itoa(port)+"/connection", nil))
	if err != nil {
		return nil, err
	}
	return &PortConn{wsconn.New(socket)}, nil
}

// Read gives io.EOF only if the server has ended its side in order.
func (c *PortConn) Read(p []byte) (int, error)  { return c.conn.Read(p) }
func (c *PortConn) Write(p []byte) (int, error) { return c.conn.Write(p) }

// CloseWrite tells the server that all has been sent. Its answer can still be read.
func (c *PortConn) CloseWrite() error { return c.conn.CloseWrite() }

// Close ends both directions. Unless CloseWrite came first, the server sees a reset.
func (c *PortConn) Close() error { return c.conn.Close() }
