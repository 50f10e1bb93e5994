package agent

import (
	"fmt"
	"testing"

	"github.com/cellblock/cellblock/images"
)

func TestMainPackagesAreThoseThatCodeWouldGet(t *testing.T) {
	apt := map[string]string{"python3": "3.13.5-1", "python3-numpy": "1:2.2.4+ds-1", "python3-sklearn": "1.4.2", "git": "1:2.47.3", "libc6": "2.41"}
	for want, lock := range map[string]images.Lock{
		"[]": nil,
		"[{python 3.13} {numpy 2.4} {scikit-learn 1.4} {git 2.47} {vite 7.1} {mine 0.3}]": {
			"apt": apt, "pip": {"numpy": "2.4.0", "mine": "0.3.1"}, "npm": {"vite": "7.1.2", "vite>rollup": "4.0.0"},
		},
		"[{python 3.12} {matplotlib 3.10} {git 2.47}]": {"apt": apt, "conda": {"python": "3.12.1=h1", "matplotlib-base": "3.10.0=py312"}},
	} {
		if got := fmt.Sprint(MainPackages(lock)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
