//go:build soak

package kernels_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/kernelstest"
	"github.com/cellblock/cellblock/session"
)

func TestAForkThatIsTooLargeIsTakenOnceErased(t *testing.T) {
	kernelstest.Run(t, func(r *kernelstest.Rig) {
		parent, fork := diverge(r)
		for range 3 {
			r.Print(fork, strings.Repeat(" ", session.MaxGraftBytes/3))
		}
		if err := take(r.Context(), parent, fork); !errors.Is(err, kernels.ErrConflict) || !strings.Contains(err.Error(), "erase the largest") {
			r.Fatalf("it gave %v", err)
		}
		expectUntaken(r, parent)
		r.Check(errors.Join(fork.Erase(r.Context(), 3, ""), take(r.Context(), parent, fork)))
		expectText(r, r.Print(parent, "print $f"), "3")
	})
}
