package limits_test

import (
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }
