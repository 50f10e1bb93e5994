package kernels

import (
	"encoding/json"

	"github.com/cellblock/cellblock/images"
)

const maxReasonBytes = 300

// setKernelInfo keeps the content of a kernel_info_reply, and what it says of tuning.
func (k *Kernel) setKernelInfo(info json.RawMessage) {
	var said struct {
		Tuning *images.Tuning `json:"cellblock_tuning"`
	}
	k.kernelInfo, k.tuning = info, nil
	if json.Unmarshal(info, &said) == nil && said.Tuning != nil {
		k.tuning = &images.Tuning{On: said.Tuning.On, Reason: truncate(said.Tuning.Reason, maxReasonBytes)}
	}
}
