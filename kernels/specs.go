package kernels

import (
	"errors"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images"
)

// A Spec is something that a session can be started from: an image, or a
// published checkpoint of one.
type Spec struct {
	Name, DisplayName string
	Image             images.Image
	Published         bool
}

// DefaultSpec is the name that an empty one stands for.
const DefaultSpec = images.Default

// Specs lists what a tenant can start.
func (m *Manager) Specs(tenant string) ([]Spec, error) {
	all, err := m.cfg.Images.List()
	if err != nil {
		return nil, err
	}
	var specs []Spec
	if m.cfg.OwnImages != nil {
		for _, own := range m.cfg.OwnImages.List(tenant) {
			if !slices.ContainsFunc(all, func(image images.Image) bool { return image.Name == own.Name }) {
				all = append(all, own)
			}
		}
	}
	for _, image := range all {
		specs = append(specs, Spec{Name: image.Name, DisplayName: image.Kernel.DisplayName, Image: image})
	}
	for _, record := range m.Publications(tenant) {
		if image, err := m.outlineImage(tenant, record.Image); err == nil {
			specs = append(specs, Spec{record.Publication.Name, record.Publication.DisplayName, image, true})
		}
	}
	return specs, nil
}

// Spec finds one of Specs by name, in any case.
func (m *Manager) Spec(tenant, name string) (Spec, error) {
	if image, err := m.cfg.Images.Get(canonicalName(name)); err == nil { // which spares a cluster two look-ups
		return Spec{Name: image.Name, DisplayName: image.Kernel.DisplayName, Image: image}, nil
	}
	specs, err := m.Specs(tenant)
	if err != nil {
		return Spec{}, err
	}
	var names []string
	for _, spec := range specs {
		if spec.Name == canonicalName(name) {
			return spec, nil
		}
		names = append(names, spec.Name)
	}
	return Spec{}, Refuse(ErrNotFound, "there is no kernel or image named %.80q; this gateway has %s", name, strings.Join(names, ", "))
}

// Resource reads a logo of a spec.
func (m *Manager) Resource(spec Spec, file string) ([]byte, error) {
	data, err := m.cfg.Images.Resource(spec.Image, file)
	if err != nil {
		return nil, Refuse(ErrNotFound, "the kernel %q has no resource %.80q", spec.Name, file)
	}
	return data, nil
}

// canonicalName follows Jupyter, where names ignore case and "python" is the default.
func canonicalName(name string) string {
	if name = strings.ToLower(strings.TrimSpace(name)); name == "" || name == "python" {
		return DefaultSpec
	}
	return name
}

// findImage prefers the gateway's image to the tenant's own, whose name may have a tag.
func (m *Manager) findImage(tenant, name string) (images.Image, error) {
	image, err := m.cfg.Images.Get(canonicalName(name))
	if errors.Is(err, images.ErrNotFound) && m.cfg.OwnImages != nil {
		if image, err = m.cfg.OwnImages.Get(m.ctx, tenant, name); !errors.Is(err, images.ErrNotFound) {
			return image, err
		}
	}
	if err != nil {
		if _, unlisted := m.Spec(tenant, name); errors.Is(unlisted, ErrNotFound) {
			return image, unlisted
		}
	}
	return image, err
}
