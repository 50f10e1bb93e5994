package images

import (
	"strings"
	"testing"
)

func TestTuningIsForetoldFromTheLockAndTheEnvironment(t *testing.T) {
	debian := Lock{"apt": {"python3-ipykernel": "1:6.29.5-2"}}
	off, on := map[string]string{tuningVariable: " OFF"}, map[string]string{tuningVariable: ""}
	for _, c := range []struct {
		image Image
		want  string // "on", "unknown" or the start of a reason
	}{
		{Image{Extension: true, Lock: debian}, "on"},
		{Image{Extension: true, Lock: Lock{"conda": {"ipykernel": "7.4.0=pyh4a3486f_0"}}}, "on"},
		{Image{Extension: true, Lock: Lock{"pip": {"ipykernel": "6.2.9"}, "apt": debian["apt"]}}, "ipykernel 6.2 is not one of 6.29, "},
		{Image{Extension: true, Lock: Lock{"pip": {"ipykernel": "7.40.0a1"}}}, "ipykernel 7.40 is not"},
		{Image{Extension: true, Lock: debian, Env: off}, "CELLBLOCK_TUNING is off"},
		{Image{Extension: true, Kernel: Kernelspec{Env: off}}, "CELLBLOCK_TUNING is off"},
		{Image{Extension: true, Lock: debian, Env: off, Kernel: Kernelspec{Env: on}}, "on"},
		{Image{Extension: true}, "unknown"},
		{Image{Lock: debian}, "unknown"},
	} {
		got := "unknown"
		if tuning := c.image.Tuning(); tuning != nil {
			if got = tuning.Reason; tuning.On {
				got += "on"
			}
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v: %q, want %q", c.image, got, c.want)
		}
	}
}
