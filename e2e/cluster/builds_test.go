package cluster_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
)

// testBuilds makes each call to another node than the last.
func testBuilds(t *testing.T, c *clustertest.Cluster) {
	ctx, calls := t.Context(), 0
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	next := func() *client.Client {
		calls++
		node, err := client.New(c.Nodes[calls%len(c.Nodes)].URL, &client.Options{Token: harness.Token})
		check(err)
		return node
	}
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	check(errors.Join(archive.WriteHeader(&tar.Header{Name: "file"}), archive.Close()))
	uploaded, err := next().UploadContext(ctx, &content)
	check(err)
	started, err := next().StartBuild(ctx, &client.BuildOptions{Name: "spread", Dockerfile: "FROM scratch\nCOPY file /\nENV A=b", Context: uploaded})
	check(err)
	var log strings.Builder
	ended, err := next().FollowBuild(ctx, started.ID, func(line client.BuildLine) { log.WriteString(line.Text) })
	check(err)
	harness.Contains(t, string(ended.State)+ended.Error+log.String(), "succeeded", "COPY file /", "is ready")
	for _, node := range c.Nodes {
		node.Call(t, "GET", "/v1/images/spread", nil).Expect(200, ended.Image, `"A":"b"`)
		harness.Contains(t, strings.Join(node.Entries("images/content"), " "), ended.Image)
	}
	check(next().DeleteImage(ctx, "spread"))
	for _, node := range c.Nodes {
		node.Call(t, "GET", "/v1/images/spread", nil).Expect(404)
	}
}
