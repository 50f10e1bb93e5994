//go:build soak

package differential_test

import (
	"os/exec"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestIpykernel7(t *testing.T) {
	g := harness.Shared(t)
	if output, err := exec.Command(harness.Binary(t), "image", "build", "python-conda", "--data-dir", g.DataDir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	g.Connect(t, g.Session(t, harness.Object{"image": "python-conda"})).Expect("import ipykernel; ipykernel.version_info[0]", "7")
	compareKernels(t, "python-conda")
}
