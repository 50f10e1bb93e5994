package kernels_test

import (
	"testing"

	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/kernels/machine/fake"
)

func TestATrialOfAnImageFailsWithItsBootAndLeavesNothing(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		k := r.Create()
		image, tenant := k.Image(), k.View().Tenant
		r.Check(k.Delete())
		r.Check(r.Manager.TryImage(r.Context(), tenant, "", "", image))
		r.Faults.Fail(fake.Call{Op: fake.Fresh}).Once()
		if r.Manager.TryImage(r.Context(), tenant, "", "", image) == nil {
			r.Error("a boot that failed passed the trial")
		}
		r.Await("no sandbox is left", func() bool { return len(r.Node.Host.Sandboxes()) == 0 })
	})
}
