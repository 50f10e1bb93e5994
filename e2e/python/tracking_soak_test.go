//go:build soak

package python_test

import (
	"fmt"
	"testing"
)

func TestSoakTrackingSurvivesMemoryThatKeepsGoing(t *testing.T) {
	socket := withHazards(t)
	for seed := range 5 {
		socket.Expect(fmt.Sprintf("at_once(%d, lifetimes=150) > 0", seed), "True")
	}
}
