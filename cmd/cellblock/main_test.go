package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func usageBeneath(cmd *cobra.Command) string {
	usage := cmd.UsageString()
	for _, sub := range cmd.Commands() {
		usage += usageBeneath(sub)
	}
	return usage
}

func TestHelpShowsOnlyDefaultsThatApply(t *testing.T) {
	usage := usageBeneath(rootCommand())
	for line := range strings.Lines(usage) {
		if strings.Contains(line, "(default 0") {
			t.Errorf("a zero reads as a limit: %s", line)
		}
	}
	if !strings.Contains(usage, "(default 10m)") {
		t.Errorf("a real default is missing:\n%s", usage)
	}
}
