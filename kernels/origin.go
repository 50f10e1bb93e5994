package kernels

import (
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/session"
)

// An origin is what a new session starts from: a publication, which is held until
// release, or else an image.
type origin struct {
	published *session.Record
	image     images.Image
	release   func()
}

func (m *Manager) holdOrigin(o Options) (from origin, err error) {
	if o.Repeat != nil {
		return m.holdOriginOf(*o.Repeat)
	}
	if published, release, found := m.holdPublication(o.Tenant, o.Name); found {
		return origin{published: &published, release: release}, nil
	}
	from.image, err = m.findImage(o.Tenant, o.Name)
	return from, err
}

// holdOriginOf goes by ids, since a name may have come to mean something else.
func (m *Manager) holdOriginOf(earlier session.Record) (from origin, err error) {
	if earlier.FromPublication == "" {
		from.image, err = m.cfg.Images.ByID(earlier.Image)
		return from, err
	}
	published, release, found := m.holdPublication(earlier.Tenant, earlier.KernelName)
	switch {
	case published.ID != earlier.FromPublication:
		err = Refuse(ErrConflict, "the session began from the publication %q, which has since been replaced or deleted", earlier.KernelName)
	case published.Workspace != "":
		err = Refuse(ErrConflict, "the session began from the publication %q, which needs a named workspace, and a replay would change its files", earlier.KernelName)
	}
	if err != nil && found {
		release()
	}
	return origin{published: &published, release: release}, err
}
