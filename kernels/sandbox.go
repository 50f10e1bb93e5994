package kernels

import (
	"encoding/json"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
)

const maxReasonBytes = 300

// sandbox is all that belongs to a session's present machine, its link and its kernel.
type sandbox struct {
	machine   machine.Machine // nil while the session is asleep or dead
	death     *death          // noticed, and not yet recovered from
	wakeRetry wakeRetry
	// bootFlaw is why the machine came without the files or the start command, if it did.
	bootFlaw error

	pipe          *link.Pipe // outlives a sleep
	feed          *feed
	receivedBytes int64 // from every machine so far

	// What the kernel said of itself.
	kernelInfo    json.RawMessage
	kernelSession string // header.session of its messages, and so of ours
	kernelPID     int    // 0 if its guest is too old to say
	tuning        *images.Tuning

	toldFolder toldFolder
	// audited is the last measurement for the audit log. Its goroutine uses it without the lock.
	audited struct {
		machine machine.Machine
		cpu     time.Duration
	}
}

// setKernelInfo keeps the content of a kernel_info_reply, and what it says of tuning.
func (k *Kernel) setKernelInfo(info json.RawMessage) {
	var said struct {
		Tuning *images.Tuning `json:"cellblock_tuning"`
	}
	k.sandbox.kernelInfo, k.sandbox.tuning = info, nil
	if json.Unmarshal(info, &said) == nil && said.Tuning != nil {
		k.sandbox.tuning = &images.Tuning{On: said.Tuning.On, Reason: truncate(said.Tuning.Reason, maxReasonBytes)}
	}
}
