//go:build soak

package jupyter_test

import (
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestAKernelThatKeepsDyingIsLeftDeadUntilRestarted(t *testing.T) {
	g, id, socket := harness.Open(t)
	var answer harness.Answer
	for range 6 {
		answer = socket.Try("import os; open('tries', 'a', 1).write('x\\n'); os._exit(1)")
	}
	harness.Contains(t, answer.Error, "6 times in a row")
	socket.Until(func(m harness.Message) bool { return m.Content["execution_state"] == "dead" })
	harness.Contains(t, socket.Try("1").Error, "restart it")
	g.Call(t, "GET", "/api/kernels/"+id, nil).Expect(200, `"execution_state":"dead"`)
	g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200)
	socket.Expect("len(open('tries').readlines())", "6")
}
