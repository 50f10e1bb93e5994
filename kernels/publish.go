package kernels

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/session"
)

const maxPublications = 256

type publicationKey struct{ tenant, name string }

var outsideKernelName = regexp.MustCompile(`[^a-z0-9_]+`)

// slug turns a title into a name that Jupyter accepts for a kernelspec.
func slug(title string) string {
	title = strings.ToLower(strings.TrimSpace(title))
	name := strings.Trim(outsideKernelName.ReplaceAllString(title, "-"), "-")
	// Titles that differ only in other scripts must not share a name.
	if name == "" || strings.ContainsFunc(title, func(r rune) bool { return r > 127 }) {
		sum := sha256.Sum256([]byte(title))
		name = strings.TrimPrefix(fmt.Sprintf("%s-%x", name, sum[:4]), "-")
	}
	return name
}

// PublishOptions say what to publish.
type PublishOptions struct {
	// Checkpoint is empty for the present state.
	Checkpoint string
	// DropsMemory publishes the files alone, with a clean kernel.
	DropsMemory bool
	// By names the caller's token, for the audit log.
	By string
}

// Publish offers a state to the tenant's new sessions. It outlives the session, and
// replaces an earlier publication of the same name.
func (k *Kernel) Publish(ctx context.Context, title string, o PublishOptions) (session.Record, error) {
	m, key := k.m, publicationKey{k.tenant, slug(title)}
	if err := cmp.Or(m.checkTitle(key, title), m.checkStorage(k.tenant)); err != nil {
		return session.Record{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	from, err := k.source(ctx, o.Checkpoint)
	if err != nil {
		return session.Record{}, err
	}
	defer from.release()
	origin := &session.Origin{Session: k.id, Checkpoint: from.point.ID, Execution: from.point.Timeline.Last}
	if o.DropsMemory {
		helper, err := k.restartedCopy(ctx, from, o.By)
		if err != nil {
			return session.Record{}, err
		}
		defer func() { _ = helper.Delete() }() // what is left of a temporary session is swept
		if from, err = helper.source(ctx, ""); err != nil {
			return session.Record{}, err
		}
		defer from.release()
	}
	record := inherit(m.newRecord(k.tenant), from)
	record.Parent, record.Traffic.Headers = origin, nil                                                                    // those may hold the publisher's keys
	if err := cmp.Or(m.cfg.Book.CopyHistory(ctx, from.record.ID, record, from.point.Timeline.Last), k.Err()); err != nil { // a delete may have come first
		m.cfg.Book.Append(session.Change{Record: record, Delete: true})
		return session.Record{}, fmt.Errorf("copy the history: %w", err)
	}
	record.Publication = &session.Publication{Name: key.name, DisplayName: strings.TrimSpace(title)}
	if err := m.cfg.Cluster.SharePublication(ctx, &record); err != nil {
		record.Publication = nil
		m.cfg.Book.Append(session.Change{Record: record, Delete: true})
		return session.Record{}, err
	}
	m.refreshPublications(k.tenant)
	m.mu.Lock()
	m.cfg.Book.Append(session.Change{Record: record})
	m.addPublicationsLocked(record)
	m.mu.Unlock()
	m.collector.soon()
	return record, cmp.Or(m.cfg.Book.Sync(), m.confirm(ctx))
}

// restartedCopy gives an unlisted session with the files of a source, and a clean kernel.
func (k *Kernel) restartedCopy(ctx context.Context, from source, by string) (*Kernel, error) {
	record := inherit(k.m.newRecord(k.tenant), from)
	record.IsTemporary = true
	helper, err := k.m.startCopy(ctx, record, from, ForkOptions{By: by})
	if err != nil {
		return nil, err
	}
	var flaw error
	if err = helper.Restart(ctx); err == nil {
		err = helper.step(func() { flaw = helper.sandbox.bootFlaw })
	}
	if flaw != nil {
		err = Refuse(ErrConflict, "the session can't be published without its memory: %v", flaw)
	}
	if err != nil {
		_ = helper.Delete() // the first failure is the one to report
		return nil, err
	}
	return helper, nil
}

// addPublicationsLocked keeps the latest of each name. There are two if two nodes published
// at once, or if a gateway died as it replaced one.
func (m *Manager) addPublicationsLocked(records ...session.Record) {
	slices.SortFunc(records, func(a, b session.Record) int { return a.Created.Compare(b.Created) })
	for _, record := range records {
		key := publicationKey{record.Tenant, record.Publication.Name}
		m.unpublishLocked(key)
		m.publications[key] = record
	}
}

// refreshPublications rereads a tenant's publications, since any node may have
// changed them. While the store is down, those read last stand.
func (m *Manager) refreshPublications(tenant string) {
	records, isKnown := m.cfg.Cluster.Publications(tenant)
	if !isKnown {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.publications, func(key publicationKey, _ session.Record) bool { return key.tenant == tenant })
	m.addPublicationsLocked(records...)
}

func (m *Manager) checkTitle(key publicationKey, title string) error {
	if strings.TrimSpace(title) == "" {
		return Refuse(ErrInvalid, "a publication needs a name")
	}
	if _, err := m.cfg.Images.Get(canonicalName(key.name)); err == nil || m.hasOwnImage(key.tenant, key.name) {
		return Refuse(ErrConflict, "%q is the name of an image; choose another", key.name)
	}
	if len(m.Publications(key.tenant)) >= maxPublications {
		return Refuse(ErrConflict, "the limit of %d publications is reached; delete one first", maxPublications)
	}
	return checkName(title)
}

// Publications lists a tenant's published checkpoints by name.
func (m *Manager) Publications(tenant string) []session.Record {
	m.refreshPublications(tenant)
	m.mu.Lock()
	defer m.mu.Unlock()
	var records []session.Record
	for key, record := range m.publications {
		if key.tenant == tenant {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b session.Record) int { return cmp.Compare(a.Publication.Name, b.Publication.Name) })
	return records
}

// Unpublish removes a publication. Sessions that started from it go on.
func (m *Manager) Unpublish(tenant, name string) error {
	m.refreshPublications(tenant)
	m.mu.Lock()
	record, found := m.unpublishLocked(publicationKey{tenant, slug(name)})
	m.mu.Unlock()
	if !found {
		return Refuse(ErrNotFound, "there is no publication named %.130q", name)
	}
	m.collector.collect(record.Snapshots()...)
	return cmp.Or(m.cfg.Book.Flush(), m.confirm(m.ctx))
}

func (m *Manager) unpublishLocked(key publicationKey) (session.Record, bool) {
	record, found := m.publications[key]
	if found {
		delete(m.publications, key)
		m.cfg.Book.Append(session.Change{Record: record, Delete: true})
	}
	return record, found
}

func (m *Manager) holdPublication(tenant, name string) (record session.Record, release func(), found bool) {
	if _, err := m.cfg.Images.Get(canonicalName(name)); err != nil { // no publication has an image's name
		m.refreshPublications(tenant)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if record, found = m.publications[publicationKey{tenant, slug(name)}]; found {
		release = m.collector.hold(record.Recovery.Snapshot)
	}
	return record, release, found
}

func (m *Manager) createFromPublication(ctx context.Context, record, published session.Record, o Options) (*Kernel, error) {
	if cmp.Or(o.Profile, published.Profile) != published.Profile || len(o.DataSets) > 0 || (o.Workspace != "" && published.Workspace == "") {
		return nil, Refuse(ErrInvalid, "a session that starts from a publication has its profile and data sets, and a named workspace only if it had one")
	}
	from := source{record: published, point: *published.Recovery}
	record.KernelName, record.Parent = published.Publication.Name, published.Parent
	record = inherit(record, from)
	record.FromPublication, record.Workspace = published.ID, cmp.Or(o.Workspace, record.Workspace)
	if err := cmp.Or(narrowRunning(&record, o.Limits, o.Network), o.applyTo(&record), m.chooseSudo(&record, o)); err != nil {
		return nil, err
	}
	if err := m.chooseRecording(ctx, &record, o); err != nil {
		return nil, err
	}
	if err := m.fetch(ctx, published.ID, from.point.Snapshot); err != nil {
		return nil, err
	}
	k, err := m.startCopy(ctx, record, from, ForkOptions{Reseed: true, By: o.By})
	if err == nil && (len(o.Env) > 0 || o.Dir != "") { // the publication's snapshot lacks those, so no undo can go to it
		_ = k.step(k.noteChange)
	}
	if err == nil && o.Sudo {
		k.printIfRootless(ctx)
	}
	return k, err
}
