package kernels

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/session"
)

func TestEachLimitOfTheTableIsNamed(t *testing.T) {
	set := func(name, preview string) string {
		return fmt.Sprintf(`{"variables": {"set": [{"name": %q, "preview": %q}]}, "actions": [{"action": "checkpoint"}]}`, name, preview)
	}
	fill := func(k *Kernel) {
		for i := range maxVariables - 1 {
			k.variables.byName[fmt.Sprint(i)] = session.Variable{}
		}
	}
	for _, c := range []struct {
		prepare      func(*Kernel)
		report, want string
		keepsOld     bool
	}{
		{fill, set("new", ""), "at most 50,000 variables", true},
		{func(*Kernel) {}, set(strings.Repeat("n", maxNameBytes+1), ""), "at most 256 bytes", true},
		{func(k *Kernel) { k.variables.bytes = maxTableBytes }, set("old", "longer"), "32 MiB", false},
		{func(*Kernel) {}, set("new", strings.Repeat("x", maxReportBytes)), "16 MiB", true},
	} {
		k := &Kernel{journal: journal{recorder: session.NewRecorder(session.RecorderLimits{})}}
		k.loadVariables([]session.Variable{{Name: "old"}})
		c.prepare(k)
		report, actions := readReport(json.RawMessage(c.report))
		diff := k.applyVariables(report, 1)
		_, hasOld := k.variables.byName["old"]
		if !strings.Contains(diff.Unlisted, c.want) || len(diff.Added)+len(diff.Changed) > 0 || hasOld != c.keepsOld || len(actions) != 1 {
			t.Errorf("at %s: %+v, the actions %v, and the old variable is listed: %t", c.want, diff, actions, hasOld)
		}
		if stored := k.variables.change.Set; len(stored) != 1 || gapOf(stored[0]).String() != diff.Unlisted {
			t.Errorf("at %s the store gets %+v", c.want, stored)
		}
	}
}
