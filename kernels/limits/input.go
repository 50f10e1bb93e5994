package limits

import (
	"fmt"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/wire"
)

// The budget for clients' messages that a kernel has yet to take. The queue of cells has its own.
const (
	// MaxOutstanding bounds each list of messages that wait for the kernel, or for its answer.
	MaxOutstanding = 4096
	maxUnsentBytes = 2 * wire.MaxMessageBytes
)

// HasRoomForInput says whether a message may wait behind so many, of so many bytes.
func HasRoomForInput(waiting, bytes int) bool {
	return waiting < MaxOutstanding && bytes <= maxUnsentBytes
}

// AdmitCode gives the limit that a cell's code is over, or nil.
func AdmitCode(l *policy.Limits, code string) *Hit {
	if most := l.CodeBytes; most > 0 && len(code) > int(most) {
		return &Hit{"code_size", most, fmt.Sprintf("the code has %d bytes, and the session's limit on code size is %v", len(code), most)}
	}
	return nil
}
