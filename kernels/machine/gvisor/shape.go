package gvisor

import (
	"strings"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
)

// A shape is all that a restore must have in common with its snapshot.
type shape struct {
	Image   string          `json:"image"`
	Limits  sandbox.Limits  `json:"limits"`
	Options sandbox.Options `json:"options"`
	Rlimits link.Rlimits    `json:"rlimits"`
	// Startup is set only for a started template.
	Startup machine.Startup `json:"startup,omitzero"`
}

func shapeOf(spec machine.Spec) shape {
	isolation := spec.Isolation
	return shape{
		Image:  spec.Image.ID,
		Limits: sandbox.Limits(machine.LimitsOf(spec.Limits)),
		Options: sandbox.Options{
			Hardened: isolation.Hardened, Platform: isolation.Platform, GPU: isolation.GPU, Trace: isolation.Trace, Mounts: strings.Join(spec.Mounts, ":"),
		},
		Rlimits: spec.Rlimits(), Startup: spec.Startup,
	}
}

func (p *Provider) sandboxSpec(spec machine.Spec) sandbox.Spec {
	return p.specOfShape(spec.Image.RootFS, shapeOf(spec))
}

func (p *Provider) specOfShape(rootFS string, s shape) sandbox.Spec {
	spec := p.cfg.Host.NewSpec(rootFS, s.Limits)
	spec.Options = s.Options
	return spec
}

func setupOf(spec sandbox.Spec) machine.Setup {
	return machine.Setup{Limits: machine.Limits(spec.Limits), Runtime: spec.GVisor, Rest: spec}
}

func hostFolders(folders []machine.Folder) (converted []sandbox.Folder) {
	for _, folder := range folders {
		converted = append(converted, sandbox.Folder(folder))
	}
	return converted
}
