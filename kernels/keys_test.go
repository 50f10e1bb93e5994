package kernels_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/sessiontest"
)

func submitStored(r *kernelstest.Rig, k *kernels.Kernel, s kernels.Submission) *kernels.Watch {
	r.Helper()
	w, err := k.Submit(s)
	r.Check(err)
	r.Check(w.Stored(r.Context()))
	return w
}

func TestAKeyRunsOnceAtEveryStage(t *testing.T) {
	for name, mishap := range map[string]func(*kernelstest.Rig){
		"in one gateway": func(*kernelstest.Rig) {},
		"after a kill":   (*kernelstest.Rig).KillAndStart,
		"after a stop":   func(r *kernelstest.Rig) { r.Check(r.Stop(true)); r.Start() },
		"after the store is emptied": func(r *kernelstest.Rig) {
			r.Check(r.Stop(false))
			r.Node.Store = sessiontest.NewStore()
			r.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			kernelstest.Run(t, func(r *kernelstest.Rig) {
				k, ids := r.Create(), map[string]string{}
				stages := []kernels.Submission{
					{Key: "ended", Code: "effect ended"},
					{Key: "running", Code: "effect running; sleep 1m"},
					{Key: "queued", Code: "input x; effect queued", Inputs: []string{"first"}},
				}
				for _, s := range stages {
					ids[s.Key] = submitStored(r, k, s).ID()
				}
				r.Await("the second cell runs", func() bool { return r.World.Effects("running") > 0 })
				mishap(r)
				k = r.Find(k)
				var retries []*kernels.Watch
				for _, s := range stages {
					retries = append(retries, submitStored(r, k, s))
					s.Inputs = []string{"other"}
					if _, err := k.Submit(s); !errors.Is(err, kernels.ErrConflict) {
						r.Errorf("the %s key with other inputs gives %v", s.Key, err)
					}
				}
				for i, s := range stages {
					result, err := retries[i].Wait(r.Context())
					r.Check(err)
					if id, number := retries[i].ID(), result.Execution.Number; id != ids[s.Key] || number != uint64(i+1) {
						r.Errorf("a retry of the %s key is %s, number %d", s.Key, id, number)
					}
				}
				if got := fmt.Sprint(r.Print(k, "show"), r.World.Effects("ended"), r.World.Effects("running"), r.World.Effects("queued")); got != "x=first|1 1 1" {
					r.Errorf("the state and the counts of runs are %s", got)
				}
			})
		})
	}
}

func TestTheKeyOfARefusedCellRunsAgain(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k, s := r.Create(), kernels.Submission{Key: "k", Code: "effect e", Atomic: true}
		r.Print(k, "set x 1")
		r.Faults.Fail(fake.Call{Op: fake.Save}).Once()
		if _, err := submitStored(r, k, s).Wait(r.Context()); err == nil {
			r.Fatal("the cell ran without its checkpoint")
		}
		r.KillAndStart()
		for range 2 {
			if result := r.Execute(r.Find(k), s); result.Execution.Status != session.StatusOK || r.World.Effects("e") != 1 {
				r.Fatalf("it is %s, and ran %d times", result.Execution.Status, r.World.Effects("e"))
			}
		}
	})
}

func TestAnEarlierReleasesKeyIsRecalledFromTheHistory(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		r.Print(k, "effect e")
		head := r.History(k)[0]
		head.ID = uuid.NewSHA1(uuid.NameSpaceURL, []byte(k.ID()+"/old")).String()
		r.Book.Append(session.Change{Record: k.View().Record, Executions: []session.ExecutionChange{{Number: 1, Head: &head}}})
		r.Execute(k, kernels.Submission{Key: "new"})
		r.KillAndStart()
		k = r.Find(k)
		_, err := k.Submit(kernels.Submission{Key: "old", Code: "effect other"})
		if e := r.Execute(k, kernels.Submission{Key: "old", Code: "effect e"}).Execution; e.Number != 1 || !errors.Is(err, kernels.ErrConflict) {
			r.Fatalf("a retry is execution %d, and other code gives %v", e.Number, err)
		}
	})
}

func TestOnlyTheNewestKeysAreRemembered(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		submitStored(r, k, kernels.Submission{Code: "sleep 1h"})
		for key := range session.MaxKeys + 1 {
			submitStored(r, k, kernels.Submission{Key: fmt.Sprint(key)}).Cancel()
		}
		for range 2 {
			if newest, oldest := submitStored(r, k, kernels.Submission{Key: "1"}), submitStored(r, k, kernels.Submission{Key: "0"}); !newest.IsRecorded() || oldest.IsRecorded() {
				r.Fatalf("the last key that fits is known: %t; the one before: %t", newest.IsRecorded(), oldest.IsRecorded())
			}
			r.KillAndStart()
			k = r.Find(k)
		}
	})
}

func TestTheQueueIsListedInBoundedPages(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k, long := r.Create(), "print "+strings.Repeat("€", 10_000)
		submitStored(r, k, kernels.Submission{Code: "sleep 1h"})
		var ids []string
		for range 150 {
			ids = append(ids, submitStored(r, k, kernels.Submission{Code: long}).ID())
		}
		cancel(r, k, ids[0])
		for offset, want := range map[int]int{0: 100, 100: 50, 1000: 0} {
			page, total, err := k.Queue(r.Context(), offset)
			if r.Check(err); len(page) != want || total != 150 {
				r.Fatalf("from %d there are %d of %d", offset, len(page), total)
			}
			if want > 0 && (page[1].ID != ids[offset+1] || page[1].Code != long[:2046] || page[1].CodeBytes != len(long)) {
				r.Fatalf("from %d the second is %s, with %d of %d bytes", offset, page[1].ID, len(page[1].Code), page[1].CodeBytes)
			}
		}
	})
}

func TestListingAndFindingLeaveASessionAsleep(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		id := r.Execute(k, kernels.Submission{Code: "set x 1"}).Execution.ID
		r.Check(r.Stop(true))
		r.Start()
		k = r.Find(k)
		_, total, err := k.Queue(r.Context(), 0)
		r.Check(err)
		w, err := k.Find(r.Context(), id)
		r.Check(err)
		if time.Sleep(time.Minute); total != 0 || w.Number() != 1 || k.View().State != kernels.StateHibernated {
			r.Fatalf("%d are queued, execution %d is found, and the session is %s", total, w.Number(), k.View().State)
		}
	})
}
