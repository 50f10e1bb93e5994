package agent

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func (c client) forks(body object) (forks []client) {
	c.t.Helper()
	var made struct{ Sessions []struct{ ID string } }
	c.call("POST", "/fork", body).Expect(201).Into(&made)
	for _, fork := range made.Sessions {
		forks = append(forks, client{c.t, c.g, c.g.Own(c.t, fork.ID)})
	}
	return forks
}

// marked gives the numbers of the executions that have a mark.
func (c client) marked(mark string) (numbers []any) {
	c.t.Helper()
	var page struct{ Executions []object }
	c.call("GET", "/history", nil).Expect(200).Into(&page)
	for _, e := range page.Executions {
		if e[mark] == true {
			numbers = append(numbers, e["number"])
		}
	}
	return numbers
}

func TestASearchByForking(t *testing.T) {
	t.Parallel()
	c := open(t)
	c.run("import subprocess; n = 1")
	notebook := c.g.Connect(t, c.id)
	c.call("PATCH", "", object{"labels": object{"role": "parent"}}).Expect(200)
	forks := c.forks(object{"count": 2, "labels": object{"search": c.id}, "lifetime": 600})
	best, other := forks[0], forks[1]
	best.call("GET", "", nil).Expect(200, `"role":"parent"`, `"expires"`)
	c.call("GET", "/v1/sessions?parent="+strings.ToUpper(c.id), nil).Expect(200, best.id, other.id)

	c.run("n = 'parent'; open('own', 'w').close()")
	best.run("n = 'dead end'")
	best.call("POST", "/rollback", nil).Expect(200)
	best.run("n += 1; open('found', 'w').write('it'); child = subprocess.Popen(['sleep', '600']); display({'text/html': 'x' * 200_000}, raw=True)")
	c.call("POST", "/take", object{"fork": best.id}).Expect(200, `"executions":4`, `"labels":{"role":"parent"}`)

	c.call("DELETE", "/v1/sessions?label=search%3D"+c.id, nil).Expect(200, best.id, other.id, `"failed":[]`)
	best.call("GET", "", nil).Expect(404)
	c.expect(`[[2,3],4]`, c.marked("undone"), c.g.Variables(t, c.id)["n"].Execution)
	c.call("GET", "/history/4", nil).Expect(200, strings.Repeat("x", 200_000))
	notebook.Expect("import os; n, os.listdir(), child.poll()", "(2, ['found'], None)")
	if exported := c.call("GET", "/notebook", nil).Expect(200, "n += 1").Text(); strings.Contains(exported, "dead end") {
		t.Error("the notebook has a cell that was undone")
	}
}

func TestMistakesInASearch(t *testing.T) {
	t.Parallel()
	c := open(t)
	for _, query := range []string{"", "?label=", "?label==a", "?parent=", "?labels=a", "?label=none&parent="} {
		c.call("DELETE", "/v1/sessions"+query, nil).Expect(400)
	}
	c.call("GET", "/v1/sessions?parent=", nil).Expect(400, "empty")
	c.call("POST", "/take", nil).Expect(400, "fork must be")
	c.call("POST", "/take", object{"fork": "none"}).Expect(404, "no session")
	c.call("POST", "/take", object{"fork": c.id}).Expect(409, "was not forked from")
	c.call("POST", "/fork", object{"lifetime": -1}).Expect(400, "lifetime")
	c.call("PATCH", "", object{"limits": object{"lifetime_seconds": 600}}).Expect(200)
	c.call("POST", "/fork", object{"lifetime": 3600}).Expect(400, "limit on lifetime")
	for _, route := range []string{"/rollback", "/fork"} {
		for _, before := range []any{0, -1, 1.5, "1"} {
			c.call("POST", route, object{"before": before}).Expect(400, "before")
		}
		c.call("POST", route, object{"before": 1, "checkpoint": "a"}).Expect(400, "not both")
	}
}

func TestGoingBackToBeforeAnExecution(t *testing.T) {
	t.Parallel()
	c := openOn(t, harness.Start(t, "--auto-checkpoint-after=1h"))
	c.call("GET", "/v1/profiles", nil).Expect(200, `"undo_steps":20`, `"undo_steps":0`)
	for n := 1; n <= 3; n++ {
		c.run(fmt.Sprint("n = ", n))
		harness.Eventually(t, "a step is taken", func() bool {
			saved, _ := c.call("GET", "", nil).Object()["last_saved"].(object)
			return saved["execution"] == float64(n)
		})
	}
	c.expect(`[[1,2,3]]`, c.marked("undoable"))
	c.call("GET", "/history/3", nil).Expect(200, `"undoable":true`, "n = 3")
	fork := c.forks(object{"before": 2})[0]
	c.call("POST", "/rollback", object{"before": 3}).Expect(200)
	c.expect(`[[3],"2","1"]`, c.marked("undone"), c.run("n").Value, fork.run("n").Value)
	c.call("POST", "/fork", object{"before": 3}).Expect(409, "undone already", "nearest")
	c.expect(`["False"]`, c.forks(object{"before": 1})[0].run("'n' in dir()").Value)
	c.call("POST", "/rollback", object{"before": 99}).Expect(404, "99")
}
