package e2b_test

import (
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestPorts(t *testing.T) { runSDK(t, harness.Shared(t), "ports.test.js") }
