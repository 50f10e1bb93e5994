package client

import (
	"context"
	"net/http"
)

// A Node is one gateway of a cluster.
type Node struct {
	// Name is empty for a gateway on its own.
	Name    string `json:"name"`
	Host    string `json:"host"`
	Address string `json:"address"`
	Version string `json:"version"`
	// Sessions counts sleeping ones too. They use MemoryBytes of CapacityBytes.
	Sessions      int   `json:"sessions"`
	MemoryBytes   int64 `json:"memory_bytes"`
	CapacityBytes int64 `json:"capacity_bytes"`
	Full          bool  `json:"full"`
	Draining      bool  `json:"draining"`
}

// Nodes lists the cluster's nodes, with the one that answers first. It needs an
// operator's token.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	return fetchList[Node](ctx, c, request{method: http.MethodGet, path: "/v1/nodes"}, "nodes")
}

// Drain moves all sessions off the node that answers, so give the client that node's
// own URL. It returns once none is left, and needs an operator's token.
func (c *Client) Drain(ctx context.Context) error {
	return c.send(ctx, request{method: http.MethodPost, path: "/v1/node/drain"})
}
