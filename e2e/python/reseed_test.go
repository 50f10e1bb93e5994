package python_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestReseedingReachesEveryGenerator(t *testing.T) {
	t.Parallel()
	g, id, parent := harness.Open(t)
	parent.Run(`import random, numpy as np
rng, seeded, own = np.random.default_rng(), np.random.default_rng(7), random.Random(7)
legacy = np.random.RandomState(7); legacy.normal()  # it keeps a second number for the next call
nested = {'deep': [np.random.Generator(np.random.Philox(7))]}
enclosed = (lambda hidden: lambda: hidden.random())(random.Random())`)
	draws := []string{
		"rng.integers(10**18)", "seeded.random()", "seeded.spawn(1)[0].random()", "own.random()",
		"legacy.normal()", "nested['deep'][0].random()", "enclosed()", "np.random.rand()",
	}
	for _, reseed := range []bool{true, false} {
		var drawn [][]string
		forks := g.Call(t, "POST", "/v1/sessions/"+id+"/fork", harness.Object{"count": 2, "reseed": reseed}).Expect(201).Object()
		for _, fork := range forks["sessions"].([]any) {
			socket := g.Connect(t, g.Own(t, fork.(harness.Object)["id"].(string)))
			drawn = append(drawn, strings.Fields(socket.Run("print("+strings.Join(draws, ", ")+")").Stdout))
		}
		for i, draw := range draws {
			if differ := drawn[0][i] != drawn[1][i]; differ != reseed {
				t.Errorf("with reseed %v, %s gave %s and %s", reseed, draw, drawn[0][i], drawn[1][i])
			}
		}
	}
}
