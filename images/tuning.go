package images

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const tuningVariable = "CELLBLOCK_TUNING"

// tunedVersions is the list that the kernel goes by too.
//
//go:embed python/cellblock_kernel/tuned_versions.json
var tunedVersions []byte

// releasePattern finds MAJOR.MINOR in a version of pip's, conda's or Debian's.
var releasePattern = regexp.MustCompile(`^(?:\d+[:!])?(\d+\.\d+)`)

// Tuning says whether a Python kernel has the quick message path, and if not why.
type Tuning struct {
	On     bool   `json:"on"`
	Reason string `json:"reason,omitempty"`
}

// Tuning is what the image's environment and lock foretell. It is nil if the kernel is not
// ipykernel, or no package manager knows its version.
func (i Image) Tuning() *Tuning {
	if !i.Extension {
		return nil
	}
	setting, ok := i.Kernel.Env[tuningVariable]
	if !ok {
		setting = i.Env[tuningVariable]
	}
	if slices.Contains([]string{"off", "0", "false", "no"}, strings.ToLower(strings.TrimSpace(setting))) {
		return &Tuning{Reason: tuningVariable + " is off"}
	}
	release := releasePattern.FindStringSubmatch(cmp.Or(i.Lock["pip"]["ipykernel"], i.Lock["conda"]["ipykernel"], i.Lock["apt"]["python3-ipykernel"]))
	if release == nil {
		return nil
	}
	var known []string
	_ = json.Unmarshal(tunedVersions, &known) // a test reads it
	if !slices.Contains(known, release[1]) {
		return &Tuning{Reason: fmt.Sprintf("ipykernel %s is not one of %s", release[1], strings.Join(known, ", "))}
	}
	return &Tuning{On: true}
}
