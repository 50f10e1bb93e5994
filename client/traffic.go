package client

import (
	"context"
	"net/http"
)

// Traffic is the caller's own rules within a session's [Network]. Unlike that, they can be changed either way.
type Traffic struct {
	// Deny closes hosts, wildcards, addresses or ranges on all ports, unless Except matches too. "*" is all.
	Deny   []string `json:"deny,omitempty"`
	Except []string `json:"except,omitempty"`
	// Headers are set on the requests to a host, outside the sandbox. A session's description has only their names.
	Headers map[string]map[string]string `json:"headers,omitempty"`
}

// SetTraffic replaces all of the session's Traffic.
func (s *Session) SetTraffic(ctx context.Context, traffic Traffic) error {
	return s.client.send(ctx, s.call(http.MethodPut, "/traffic", nil, traffic))
}
