package client_test

import (
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestTheLimitOnVariablesIsNamedOnEveryFace(t *testing.T) {
	t.Parallel()
	const notice = "1 variable is not listed: a session lists at most 50,000 variables"
	g, id, notebook := harness.Open(t)
	path := "/v1/sessions/" + id
	notebook.Run("globals().update((f'v{i}', i) for i in range(50_000))")
	harness.Contains(t, notebook.Run("late = 1").Stderr, notice)
	g.Call(t, "GET", path+"/variables/late", nil).Expect(404, notice)
	g.Call(t, "GET", path+"/context", nil).Expect(200, notice)
	g.Call(t, "POST", path+"/execute", harness.Object{"code": "late += 1"}).Expect(200, `"unlisted":"`+notice)
	cellblock(t, "vars", id).exits(0, "v49999", notice)

	notebook.Run("%checkpoint")
	notebook.Run("for name in [f'v{i}' for i in range(50_000)]: del globals()[name]")
	if list := g.Call(t, "GET", path+"/variables", nil).Expect(200, `"late"`).Object(); list["unlisted"] != nil || len(list["variables"].([]any)) != 2 {
		t.Errorf("with room again, the list is %v", list)
	}
	notebook.Run("%rollback")
	g.Call(t, "GET", path+"/variables/late", nil).Expect(404, notice)
}
