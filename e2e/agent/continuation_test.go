package agent

import (
	"fmt"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/gateway/web"
)

// This asks what a node asks for a caller whose session moved before the answer.
func TestABackgroundExecutionIsAcceptedAlikeAfterAMove(t *testing.T) {
	g := harness.Shared(t)
	session := "/v1/sessions/" + g.Session(t, nil)
	id := g.Call(t, "POST", session+"/execute", map[string]any{"code": "1", "background": true}).Expect(202).Object()["id"]
	path := fmt.Sprint(session, "/executions/", id)
	harness.Contains(t, g.Call(t, "GET", path+"?"+web.ContinuationMark, nil).Expect(202).Header.Get("Location"), path)
	g.Call(t, "GET", path+"?wait=60&"+web.ContinuationMark, nil).Expect(200, `"status":"ok"`)
}
