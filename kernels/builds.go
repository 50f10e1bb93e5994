package kernels

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/session"
)

// steadyFor is how long after a loss the store's records are doubted, since other nodes may be refilling it.
const steadyFor = 10 * time.Minute

// Quota is a tenant's.
func (m *Manager) Quota(tenant string) Quota { return m.quota(tenant) }

// CheckBuild refuses a build that the tenant's storage quota or this machine's lack of limits rules out.
func (m *Manager) CheckBuild(tenant, profile string) error {
	if err := m.checkEnforceable(m.recordOfProfile(session.Record{}, profile)); err != nil {
		return err
	}
	return m.checkStorage(tenant)
}

// CheckImageName refuses a name for a tenant's image that already means something else.
func (m *Manager) CheckImageName(tenant, name string) error {
	if _, err := m.cfg.Images.Get(canonicalName(name)); err == nil {
		return Refuse(ErrConflict, "%q is the name of one of the gateway's own images; choose another", name)
	}
	if slices.ContainsFunc(m.Publications(tenant), func(r session.Record) bool { return r.Publication.Name == slug(name) }) {
		return Refuse(ErrConflict, "%q is the name of a publication; choose another", name)
	}
	return nil
}

// GatewayImages lists the images that every tenant has.
func (m *Manager) GatewayImages() ([]images.Image, error) { return m.cfg.Images.List() }

// ImageNamed finds the image that a tenant's session would start from. A publication is none.
func (m *Manager) ImageNamed(tenant, name string) (images.Image, error) {
	image, err := m.findImage(tenant, name)
	if errors.Is(err, images.ErrNotFound) {
		err = Refuse(ErrNotFound, "%.80q is a publication, and not an image", name)
	}
	return image, err
}

// AdmitBuild counts the sandbox of a build's step against the tenant's memory quota, as a session's.
func (m *Manager) AdmitBuild(tenant string, memoryBytes int64) (leave func(), err error) {
	most, onOtherNodes := m.quota(tenant).MemoryBytes, int64(0)
	if most > 0 {
		for _, view := range m.elsewhere(tenant) {
			if view.State != StateHibernated && view.State != StateDead {
				onOtherNodes += int64(view.Limits.MemoryBytes)
			}
		}
	}
	seat := &limits.Seat{Tenant: tenant}
	leave = func() { m.room.Leave(seat, true) }
	if inUse, fits := m.room.Reserve(seat, memoryBytes, onOtherNodes, most); !fits {
		return nil, m.overQuota(tenant, "tenant_memory", "the tenant's memory quota is %v, its sessions that are awake hold %v, and this step needs %v; hibernate or delete one",
			policy.Size(most), policy.Size(inUse), policy.Size(memoryBytes))
	}
	if m.IsShortOfMemory() {
		leave()
		return nil, Refuse(ErrBusy, "this node's memory is full; build again later")
	}
	return leave, nil
}

// ImagesInUse gives the ids of the images that a tenant's sessions and publications have. In a cluster that
// takes the store, and is an error unless the store can be trusted.
func (m *Manager) ImagesInUse(ctx context.Context, tenant string, inCluster bool) (map[string]bool, error) {
	records := slices.Concat(m.parkedRecords(), m.Publications(tenant))
	for _, k := range m.all() {
		if k.tenant == tenant {
			records = append(records, k.View().Record)
		}
	}
	if inCluster {
		sessions, err := m.cfg.Book.Sessions(ctx, tenant)
		published, publishedErr := m.cfg.Book.Publications(ctx, tenant)
		if err != nil || publishedErr != nil || !m.cfg.Book.IsSteady(ctx, steadyFor) {
			return nil, errors.Join(err, publishedErr, errors.New("the store may not know all sessions"))
		}
		records = slices.Concat(records, sessions, published)
	}
	return imagesOf(records), nil
}

func imagesOf(records []session.Record) map[string]bool {
	ids := map[string]bool{}
	for _, record := range records {
		ids[record.Image] = true
	}
	return ids
}

func (m *Manager) ownImageBytes(tenant string, records []session.Record) int64 {
	if m.cfg.OwnImages == nil {
		return 0
	}
	return m.cfg.OwnImages.Bytes(tenant, imagesOf(records))
}

// outlineImage finds an image by its id. Of a tenant's that is only on other nodes it knows little.
func (m *Manager) outlineImage(tenant, id string) (images.Image, error) {
	image, err := m.cfg.Images.ByID(id)
	if err != nil && m.cfg.OwnImages != nil {
		if outline, err := m.cfg.OwnImages.Outline(tenant, id); err == nil {
			return outline, nil
		}
	}
	return image, err
}

func (m *Manager) hasOwnImage(tenant, name string) bool {
	return m.cfg.OwnImages != nil && slices.ContainsFunc(m.cfg.OwnImages.List(tenant), func(image images.Image) bool { return slug(image.Name) == name })
}
