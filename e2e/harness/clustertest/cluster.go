// Package clustertest runs several real gateways on one Redis and one S3 server.
package clustertest

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
)

// A Site is where a node runs.
type Site struct {
	Host string
	Via  []string
}

// Loopback is this machine's own network.
var Loopback = Site{Host: "127.0.0.1"}

// A Cluster is running gateways, with the bucket and the folder of workspaces that they share.
type Cluster struct {
	Nodes          []*harness.Gateway
	S3, Workspaces string
}

// Start runs a node at each site, and waits until all are ready.
func Start(t *testing.T, redis, s3 string, sites []Site, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{S3: s3, Workspaces: t.TempDir()}
	for _, at := range sites {
		node := harness.New(t, append([]string{"--redis", redis, "--s3", s3, "--workspace-dir", c.Workspaces, "--cluster-listen", at.Host + ":0"}, args...)...)
		node.Via, node.Address = at.Via, at.Host+":0"
		node.Run(t)
		c.Nodes = append(c.Nodes, node)
	}
	c.AwaitAll(t)
	return c
}

// A NodeInfo is an entry of /v1/nodes.
type NodeInfo struct {
	Name     string
	Sessions int
	Draining bool
}

// NodesSeenBy lists the nodes that one knows, itself first.
func NodesSeenBy(t *testing.T, node *harness.Gateway) []NodeInfo {
	t.Helper()
	var body struct{ Nodes []NodeInfo }
	node.Call(t, "GET", "/v1/nodes", nil).Expect(200).Into(&body)
	return body.Nodes
}

// AwaitAll waits until each node is ready, and knows that of the others.
func (c *Cluster) AwaitAll(t *testing.T) {
	t.Helper()
	for _, node := range c.Nodes {
		harness.Eventually(t, "the nodes know each other", func() bool {
			ready := 0
			for _, info := range NodesSeenBy(t, node) {
				if !info.Draining {
					ready++
				}
			}
			return ready == len(c.Nodes) && node.Call(t, "GET", "/readyz", nil).Status == 200
		})
	}
}

// OwnerOf gives a session's node, and the others.
func (c *Cluster) OwnerOf(t *testing.T, id string) (owner *harness.Gateway, others []*harness.Gateway) {
	t.Helper()
	name := c.Nodes[0].Call(t, "GET", "/v1/sessions/"+id, nil).Expect(200).Object()["node"]
	for _, node := range c.Nodes {
		if NodesSeenBy(t, node)[0].Name == name {
			owner = node
		} else {
			others = append(others, node)
		}
	}
	return owner, others
}

// AwaitPaused waits until a node's sandboxes have been paused for over a second.
func AwaitPaused(t *testing.T, node *harness.Gateway) {
	t.Helper()
	harness.Eventually(t, "the sandboxes are paused", func() bool {
		sandboxes := node.Entries("sandboxes")
		for _, id := range sandboxes {
			mark, err := os.Stat(filepath.Join(node.DataDir, "sandboxes", id, "paused"))
			if err != nil || time.Since(mark.ModTime()) < 3*time.Second {
				return false
			}
		}
		return len(sandboxes) > 0
	})
}
