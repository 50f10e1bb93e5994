package images

import (
	"strings"
	"testing"
)

func TestChooseKernel(t *testing.T) {
	python := kernelspecs{"python3": "usr"}
	for _, c := range []struct {
		wanted, ofBase string
		before, now    kernelspecs
		want, problem  string
	}{
		{"", "", nil, nil, "", ""},
		{"", "", python, python, "python3", ""},
		{"", "python3", python, kernelspecs{"python3": "usr", "ir": "conda"}, "ir", ""},
		{"", "", nil, kernelspecs{"python3": "conda", "ir": "conda"}, "python3", ""},
		{"", "bash", kernelspecs{"python3": "conda", "bash": "conda"}, kernelspecs{"python3": "conda", "bash": "conda"}, "bash", ""},
		{"IR", "", nil, kernelspecs{"python3": "conda", "ir": "conda"}, "ir", ""},
		{"julia", "", nil, python, "", `"julia"`},
		{"", "", nil, kernelspecs{"bash": "conda", "ir": "conda"}, "", "choose one"},
	} {
		got, err := chooseKernel(c.wanted, c.ofBase, c.before, c.now)
		if got != c.want || (err == nil) != (c.problem == "") || err != nil && !strings.Contains(err.Error(), c.problem) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
