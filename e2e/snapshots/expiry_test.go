package snapshots_test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestThereIsNoRetentionByDefault(t *testing.T) {
	help, err := exec.Command(harness.Binary(t), "serve", "--help").Output()
	if line := regexp.MustCompile(`--retention.*`).Find(help); err != nil || !regexp.MustCompile(`0 for ever$`).Match(line) {
		t.Fatalf("%s: %v", line, err)
	}
}

func TestRetentionCountsFromSleepAndAnExpiryIsTold(t *testing.T) {
	g := harness.Start(t, "--retention=1s", "--on-stop=hibernate")
	open := func(path string, kernel object) string {
		answer := g.Call(t, "POST", "/api/sessions", object{"path": path, "kernel": kernel}).Expect(201)
		return answer.Object()["kernel"].(object)["id"].(string)
	}
	awaitEnd := func(id string) {
		t.Helper()
		harness.Eventually(t, "the session expires", func() bool { return g.Call(t, "GET", "/v1/sessions/"+id, nil).Status == 404 })
	}
	awake, brief, sleeping := g.Session(t, object{"keep_awake": true}), g.Session(t, object{"lifetime": 1}), open("a.ipynb", nil)
	g.Connect(t, awake).Run("x = 41")
	open("b.ipynb", object{"id": sleeping})
	g.Call(t, "POST", "/v1/sessions/"+sleeping+"/hibernate", nil).Expect(200)
	awaitEnd(sleeping)
	awaitEnd(brief)
	harness.Eventually(t, "both are gone, with their snapshots", func() bool { return len(g.Entries("snapshots")) == 1 && len(g.Entries("sandboxes")) == 1 })

	// Its end shows that the next gateway has looked at both, past their retention.
	witness := g.Session(t, nil)
	g.Stop(t)
	g.Args = append(g.Args, "--on-stop=keep")
	g.Run(t)
	awaitEnd(witness)
	g.Connect(t, awake).Expect("x + 1", "42")
	harness.Contains(t, g.Log(), "session="+sleeping+" tenant=default limit=retention", "a.ipynb b.ipynb", "session="+brief+" tenant=default limit=lifetime")

	for path, id := range map[string]string{"a.ipynb": open("a.ipynb", nil), "b.ipynb": open("b.ipynb", object{"id": awake})} {
		harness.Contains(t, g.Connect(t, id).Run("1").Stderr, "last kernel of "+path, "limit on retention")
		g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
	}
	if again := g.Connect(t, g.Own(t, open("a.ipynb", nil))).Run("1").Stderr; again != "" {
		t.Errorf("the notebook was told again: %s", again)
	}
}
