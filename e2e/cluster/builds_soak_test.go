//go:build soak

package cluster_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

// TestATenantsImageSpansNodes takes an image as large as the default one through the bucket.
func TestATenantsImageSpansNodes(t *testing.T) {
	s3 := clustertest.StartS3(t, clustertest.Loopback.Host).URL
	clustertest.SpareImageUpload(t, s3)
	c := clustertest.Start(t, redistest.Start(t).URL(), s3, []clustertest.Site{clustertest.Loopback, clustertest.Loopback}, "--lease=30s", "--drain-grace=200ms")
	builder, other := c.Nodes[0], c.Nodes[1]
	start := func(steps string) string {
		return "/v1/builds/" + builder.Call(t, "POST", "/v1/builds", object{"name": "app", "dockerfile": "FROM python3\n" + steps}).Expect(202).Object()["id"].(string)
	}
	await := func(path, word string) {
		t.Helper()
		harness.Eventually(t, word, func() bool { return strings.Contains(other.Call(t, "GET", path+"/log", nil).Expect(200).Text(), word) })
	}
	sleeper := start("RUN echo asl''eep; sleep 1000")
	await(sleeper, "asleep")
	other.Call(t, "POST", sleeper+"/cancel", nil).Expect(204)
	await(sleeper, `"state":"cancelled"`)

	built := start("RUN echo 42 >/answer")
	await(built, "Giving the image")
	await(built, `"state":"succeeded"`)
	id := other.Session(t, object{"image": "app"})
	expect(t, builder, id, "n = 1; int(open('/answer').read())", "42")
	other.Call(t, "DELETE", "/v1/images/app", nil).Expect(204)
	owner, rest := c.OwnerOf(t, id)
	owner.Call(t, "POST", "/v1/node/drain", nil).Expect(204)
	expect(t, rest[0], id, "n + int(open('/answer').read())", "43")
}
