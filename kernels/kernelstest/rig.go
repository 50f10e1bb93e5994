package kernelstest

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/sessiontest"
)

// Tenant owns the rig's sessions.
const Tenant = "tenant"

// A Rig is one node and its present gateway. Its methods end the test on any error.
type Rig struct {
	*testing.T
	*Gateway
	Node   *Node
	World  *fake.World
	Faults *fake.Faults

	all []*Gateway
}

// Run runs a test in a bubble, where time passes only while all goroutines wait. Each of
// configure is applied to every gateway's config. No goroutine may outlive the test.
func Run(t *testing.T, test func(*Rig), configure ...func(*kernels.Config)) {
	dir := filepath.Join(t.TempDir(), "data")
	synctest.Test(t, func(t *testing.T) {
		r := &Rig{T: t, World: &fake.World{}, Faults: &fake.Faults{}}
		r.Check(os.Mkdir(dir, 0o700))
		r.Node = &Node{
			Name: "node", Host: r.World.NewHost(), Store: sessiontest.NewStore(), Blobs: &sessiontest.Blobs{},
			Gate: r.Faults.Gate, Dir: dir, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
			Configure: func(_ *Gateway, cfg *kernels.Config) func() {
				for _, change := range configure {
					change(cfg)
				}
				return nil
			},
		}
		defer r.close()
		r.Start()
		test(r)
	})
}

func (r *Rig) close() {
	r.Kill()
	for _, g := range r.all {
		_ = g.Wait() // a killed gateway's stop fails
	}
	time.Sleep(time.Hour) // for goroutines that are in a sleep of their own
}

// Context is the test's.
func (r *Rig) Context() context.Context { return r.T.Context() }

// Check ends the test if there is an error.
func (r *Rig) Check(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

// Start begins the next gateway, and waits until it is ready.
func (r *Rig) Start() {
	r.Helper()
	r.Gateway = r.Node.Start()
	r.all = append(r.all, r.Gateway)
	r.Check(r.Ready())
}

// KillAndStart lets the gateway do all that it can at this instant, kills it, lifts all faults, and starts the next.
func (r *Rig) KillAndStart() {
	r.Helper()
	synctest.Wait()
	r.Kill()
	r.Faults.LiftAll()
	r.Start()
}

// Await lets time pass until a condition holds, for up to an hour.
func (r *Rig) Await(what string, holds func() bool) {
	r.Helper()
	for began := time.Now(); ; time.Sleep(max(time.Millisecond, time.Since(began)/20)) {
		if synctest.Wait(); holds() {
			return
		}
		if time.Since(began) > time.Hour {
			r.Fatalf("waited in vain until %s", what)
		}
	}
}

// AwaitHit returns once a rule has failed or held a call.
func (r *Rig) AwaitHit(rule *fake.Rule) {
	r.Helper()
	r.Await("a call meets the rule", func() bool { return rule.Hits() > 0 })
}

// Create starts a session.
func (r *Rig) Create() *kernels.Kernel {
	r.Helper()
	k, err := r.Manager.Create(r.Context(), kernels.Options{Tenant: Tenant})
	r.Check(err)
	return k
}

// Find gives the present gateway's Kernel for the same session.
func (r *Rig) Find(old *kernels.Kernel) *kernels.Kernel {
	r.Helper()
	k, err := r.Manager.Get(Tenant, old.ID())
	r.Check(err)
	return k
}

// Sandbox is the session's present machine, or nil.
func (r *Rig) Sandbox(k *kernels.Kernel) *fake.Sandbox { return r.Node.Host.Sandbox(k.View().Sandbox) }

// Execute runs code to its end, and gives its result, with the outputs that the history has.
func (r *Rig) Execute(k *kernels.Kernel, s kernels.Submission) kernels.Result {
	r.Helper()
	watch, err := k.Submit(s)
	r.Check(err)
	result, err := watch.Wait(r.Context())
	r.Check(err)
	result.Execution, err = r.Book.Execution(r.Context(), k.View().Record, result.Execution.Number)
	r.Check(err)
	return result
}

// Print runs code that must succeed, and gives what it printed.
func (r *Rig) Print(k *kernels.Kernel, code string) string {
	r.Helper()
	e := r.Execute(k, kernels.Submission{Code: code}).Execution
	if e.Status != session.StatusOK {
		r.Fatalf("%q ended as %s: %+v", code, e.Status, e.Error)
	}
	return Printed(e, "stdout")
}

// History gives the session's first thousand executions.
func (r *Rig) History(k *kernels.Kernel) []session.Execution {
	r.Helper()
	page, err := r.Book.History(r.Context(), k.View().Record, session.Query{Limit: 1000})
	r.Check(err)
	return page.Executions
}

// Printed is what an execution wrote to a stream, less the last newline.
func Printed(e session.Execution, stream string) string {
	var text strings.Builder
	for _, output := range e.Outputs {
		if output.Name == stream {
			text.WriteString(output.Text)
		}
	}
	return strings.TrimSuffix(text.String(), "\n")
}
