package gvisor

import (
	"fmt"
	"strings"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	maxNamedChanges = 20
	maxNamedBytes   = 200
)

var changeTexts = map[abi.Change]string{
	abi.FileLost:         "was removed, renamed or replaced. What was opened can no longer be used; open it again",
	abi.FileEdited:       "has other contents now. What was opened keeps its old offset",
	sandbox.FileReopened: "was changed or replaced. Reads and writes go on at the old offset, in the file that has this name now",
	abi.FolderLost:       "was removed or renamed. A process that was in that folder must change to another, as a notebook's Python kernel does by itself",
	abi.FolderReplaced:   "was replaced. A process that was in that folder is in the new one",
}

// describeChanges names the files of a workspace or data set that a restored snapshot had in use, and that are not as it left them.
func describeChanges(changes []sandbox.FileChange) string {
	var lines []string
	for _, c := range changes {
		if text, isKnown := changeTexts[c.Change]; isKnown {
			lines = append(lines, fmt.Sprintf("  %q %s.", machine.Truncate(c.Path, maxNamedBytes), text))
		}
	}
	if len(lines) > maxNamedChanges {
		lines = append(lines[:maxNamedChanges], "  There are more.")
	}
	if len(lines) == 0 {
		return ""
	}
	return "The session was restored from a snapshot, and files that it had in use have changed:\n" + strings.Join(lines, "\n")
}
