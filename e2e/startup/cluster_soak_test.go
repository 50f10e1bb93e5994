//go:build soak

package startup_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

func TestASessionWithoutAKernelMovesWithItsStartCommand(t *testing.T) {
	s3 := clustertest.StartS3(t, clustertest.Loopback.Host).URL
	clustertest.SpareImageUpload(t, s3)
	c := clustertest.Start(t, redistest.Start(t).URL(), s3, []clustertest.Site{clustertest.Loopback, clustertest.Loopback}, "--drain-grace=200ms")
	files := bareFS(t, "sh", "sleep", "cat")
	for _, node := range c.Nodes {
		addImage(t, node, "bare", object{"start": ": >up; sleep 100000", "ready": "[ -e up ]"}, files)
	}
	id := create(t, connect(c.Nodes[0], harness.Token), client.CreateOptions{Image: "bare"}).ID()
	owner, others := c.OwnerOf(t, id)
	session := connect(others[0], harness.Token).Session(id)
	must(session.Upload(t.Context(), "note", strings.NewReader("kept"), nil))
	if environment := must(session.Environment(t.Context())); environment.HasKernel {
		t.Fatalf("another node describes it as %+v", environment)
	}
	before := server(t, session)
	owner.Call(t, "POST", "/v1/node/drain", nil).Expect(204)
	if now, _ := c.OwnerOf(t, id); now == owner {
		t.Fatal("the session has not moved")
	}
	if note := prints(t, session, "cat note"); note != "kept" || server(t, session).ID != before.ID {
		t.Fatalf("after the move the file has %q, and the start command is %+v", note, server(t, session))
	}
	bucket, kept := clustertest.OpenBucket(t, s3), 0
	for _, layer := range others[0].Entries("snapshots/.layers") {
		if must(bucket.Has(t.Context(), "sessions/v1/"+id+"/layer."+layer)) && !must(bucket.Has(t.Context(), "templates/v1/layers/"+layer)) {
			kept++
		}
	}
	if kept == 0 {
		t.Error("the started template's layer is not kept with the session alone")
	}
}
