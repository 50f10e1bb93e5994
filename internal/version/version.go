// Package version names this build. It is the server's own package.
package version

import (
	"debug/buildinfo"
	"fmt"
)

// Number is Cellblock's version. The Helm chart's must be the same.
var Number = "0.1.0"

// Commit is what this was built from. The Makefile sets it with -ldflags -X.
var Commit = "unknown"

// OfGVisor reads gVisor's version from a runsc binary, without running it.
func OfGVisor(runsc string) (string, error) {
	info, err := buildinfo.ReadFile(runsc)
	if err != nil {
		return "", err
	}
	if info.Main.Path != "gvisor.dev/gvisor" {
		return "", fmt.Errorf("%s was not built from gVisor's Go module", runsc)
	}
	return info.Main.Version, nil
}
