package client

import (
	"context"
	"net/http"
	"strings"

	"github.com/gorilla/websocket"
)

// dialSocket opens a WebSocket, with the proxy, dialer and TLS settings of an *http.Transport.
func (c *Client) dialSocket(ctx context.Context, r request) (*websocket.Conn, error) {
	dialer := websocket.Dialer{Proxy: http.ProxyFromEnvironment, ReadBufferSize: 32 << 10, WriteBufferSize: 32 << 10}
	if transport, ok := c.http.Transport.(*http.Transport); ok {
		dialer.Proxy, dialer.NetDialContext = transport.Proxy, transport.DialContext
		if dialer.TLSClientConfig = transport.TLSClientConfig.Clone(); dialer.TLSClientConfig != nil {
			dialer.TLSClientConfig.NextProtos = nil // a WebSocket needs HTTP/1.1
		}
	}
	socket, response, err := dialer.DialContext(ctx, "ws"+strings.TrimPrefix(c.address(r), "http"), c.authorize(http.Header{}))
	if response != nil {
		defer response.Body.Close()
	}
	switch {
	case err != nil && response != nil:
		return nil, refusal(response)
	case err != nil:
		return nil, lost(ctx, err)
	}
	return socket, nil
}
