package kernels_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

const password = "hunter2-hunter2"

func listedCode(r *kernelstest.Rig, k *kernels.Kernel) string {
	r.Helper()
	page, _, err := k.Queue(r.Context(), 0)
	r.Check(err)
	var code []string
	for _, c := range page {
		code = append(code, c.Code)
	}
	return strings.Join(code, "|")
}

func TestAPasswordInQueuedCodeStaysMaskedInTheNextGateway(t *testing.T) {
	for answer, c := range map[string]struct{ verb, untilAwake, withdrawn, afterwards string }{
		password: {"getpass", "••••••|••••••|••••••", "••••••", "sleep 1h|print ••••••"},
		"plain":  {"input", "sleep 1h|print plain|set y plain", "set y plain", "sleep 1h|print plain"},
	} {
		t.Run(c.verb, func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				k := r.Create()
				r.Execute(k, kernels.Submission{Code: c.verb + " x", Inputs: []string{answer}})
				accept(r, k, kernels.Submission{Code: "sleep 1h"})
				accept(r, k, kernels.Submission{Code: "print " + answer})
				withdrawn := accept(r, k, kernels.Submission{Code: "set y " + answer})
				r.Check(r.Stop(true))
				waking := r.Faults.Hold(fake.Call{Op: fake.Restore})
				r.Start()
				k = r.Find(k)
				r.AwaitHit(waking)
				expect(r, "the queue until the kernel is heard", listedCode(r, k), c.untilAwake)
				cancel(r, k, withdrawn)
				expect(r, "the withdrawn cell's code", r.History(k)[2].Code, c.withdrawn)
				waking.Lift()
				r.Await("the session is awake", func() bool { return k.View().State == kernels.StateBusy })
				expect(r, "the queue", listedCode(r, k), c.afterwards)
			})
		})
	}
}

func TestAReplyThatWaitsInTheRecordHasNoPassword(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		undo := r.Faults.Hold(fake.Call{Op: fake.Restore})
		accept(r, k, kernels.Submission{Code: "getpass x; fail Denied $x", Inputs: []string{password}, Atomic: true})
		r.AwaitHit(undo)
		if stored := string(k.View().Running); strings.Contains(stored, password) || !strings.Contains(stored, "Denied") {
			r.Errorf("the record has %s", stored)
		}
		r.Check(r.Book.Flush())
		r.KillAndStart()
		expect(r, "the error in the history", historyAtRest(r, r.Find(k))[0].Error.Value, "••••••")
	})
}

func TestAShortPasswordLeavesAStoredReplyItsStatus(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		saving := r.Faults.Hold(fake.Call{Op: fake.Save})
		accept(r, k, kernels.Submission{Code: "getpass x; %checkpoint", Inputs: []string{"k"}})
		r.AwaitHit(saving)
		r.Check(r.Book.Flush())
		r.KillAndStart()
		expect(r, "the status", historyAtRest(r, r.Find(k))[0].Status, "ok")
	})
}
