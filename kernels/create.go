package kernels

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/session"
)

// WorkDir is a session's working directory, unless it asks for another.
const WorkDir = "/workspace"

const (
	maxEnvBytes   = 64 << 10
	maxLabelBytes = 8 << 10
)

// Options describe a new session. Zero values mean the default.
type Options struct {
	Tenant string
	// Name is an image or a publication.
	Name string
	Env  map[string]string
	// Dir is the working directory, absolute or beneath WorkDir. It is made if missing.
	Dir       string
	Labels    map[string]string
	Limits    session.Limits
	Lifetime  time.Duration
	Pause     session.PausePlan
	KeepAwake bool
	// Sudo lets the session's code become root.
	// SudoIfAllowed goes without where the profile has no root.
	Sudo, SudoIfAllowed bool
	Notebooks           []session.Notebook

	Profile string
	// Network, if set, narrows the profile's.
	Network *policy.Network
	// Traffic, if set, takes the place of a publication's.
	Traffic *policy.Traffic
	// Record keeps the session's HTTP exchanges. Replay names a session whose
	// exchanges are served in place of the network.
	Record bool
	Replay string
	// Workspace names a folder of the tenant's to be WorkDir, in place of a private one.
	Workspace string
	DataSets  []string
	// Repeat, in place of Name, is a session whose image or publication to begin with again.
	Repeat *session.Record
	// By names the caller's token, for the audit log.
	By string
	// Signer is the first of the record's Signers.
	Signer string
	// IsTemporary is for a session that its creator deletes. A drain waits for that,
	// and if the creator's gateway ends first, the next one deletes it.
	IsTemporary bool
}

// applyTo sets what is asked within a record's limits and network.
func (o Options) applyTo(record *session.Record) error {
	if planPause(record, o.Pause); o.Traffic != nil {
		if err := setTraffic(record, *o.Traffic); err != nil {
			return err
		}
	}
	return setLifetime(record, o.Lifetime)
}

// Create starts a session and returns once its kernel answers.
func (m *Manager) Create(ctx context.Context, o Options) (*Kernel, error) {
	k, err := m.create(ctx, o)
	if err == nil {
		err = m.list(k)
	}
	if err != nil {
		return nil, err
	}
	return k, nil
}

// list lets others find new sessions, unless a pause or a stop has given them up.
func (m *Manager) list(kernels ...*Kernel) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, k := range kernels {
		switch {
		case k.residency.become(open):
		case m.stopping:
			return errStopping
		default:
			return ErrNoLease
		}
	}
	return nil
}

func (m *Manager) create(ctx context.Context, o Options) (*Kernel, error) {
	if err := errors.Join(checkEnv(o.Env), checkLabels(o.Labels), checkDir(o.Dir)); err != nil {
		return nil, err
	}
	record := m.newRecord(o.Tenant)
	if record.IsTemporary = o.IsTemporary; o.Signer != "" {
		record.Signers = []string{o.Signer}
	}
	record.Env, record.Labels, record.KeepAwake, record.Notebooks = o.Env, o.Labels, o.KeepAwake, o.Notebooks
	if o.Dir != "" && !path.IsAbs(o.Dir) {
		o.Dir = path.Join(WorkDir, o.Dir)
	}
	if o.Dir != WorkDir {
		record.Dir = o.Dir
	}
	from, err := m.holdOrigin(o)
	if err != nil {
		return nil, err
	}
	if from.published != nil {
		defer from.release()
		return m.createFromPublication(ctx, record, *from.published, o)
	}
	image := from.image
	profile, _, err := m.Profile(o.Tenant, o.Profile)
	if err != nil {
		return nil, err
	}
	record = m.recordOfProfile(record, profile)
	record.KernelName, record.Image, record.Dir = image.Name, image.ID, firstDir(record, image, o)
	record.Workspace, record.DataSets = o.Workspace, slices.Compact(slices.Sorted(slices.Values(o.DataSets)))
	if err := cmp.Or(narrow(&record, o.Limits, o.Network), o.applyTo(&record), m.chooseSudo(&record, o)); err != nil {
		return nil, err
	}
	if err := m.chooseRecording(ctx, &record, o); err != nil {
		return nil, err
	}
	return m.start(ctx, record, image, o.By, func(ctx context.Context, record session.Record) (*booted, error) {
		return m.bootFresh(ctx, image, record)
	})
}

func (m *Manager) chooseRecording(ctx context.Context, record *session.Record, o Options) error {
	switch {
	case o.Record && o.Replay != "":
		return Refuse(ErrInvalid, "a session can record or replay, not both")
	case o.Record:
		record.Recording = Recording
	case o.Replay != "":
		here, notHere := m.Get(o.Tenant, o.Replay)
		if notHere == nil {
			return m.replayFrom(here.View().Record, record)
		}
		source, err := m.cfg.Cluster.FetchRecording(ctx, o.Tenant, o.Replay, record.ID)
		if errors.Is(err, ErrNotFound) {
			return notHere // it may say what ended the session
		}
		return cmp.Or(err, becomeReplay(source, record))
	}
	return nil
}

func (m *Manager) newRecord(tenant string) session.Record {
	now := time.Now().UTC()
	return session.Record{ID: uuid.NewString(), Tenant: tenant, Node: m.cfg.Node, Epoch: m.cfg.Cluster.FirstEpoch(), Created: now, LastActivity: now}
}

// start registers a session, unlisted, and waits for its first boot. On failure, or if the
// caller gives up, nothing is left.
func (m *Manager) start(ctx context.Context, record session.Record, image images.Image, by string,
	get func(context.Context, session.Record) (*booted, error),
) (*Kernel, error) {
	k := newKernel(m, record, image)
	_, err := m.folders(record)
	if err = cmp.Or(err, m.checkEnforceable(record), m.checkStorage(k.tenant), k.openNetwork()); err == nil {
		k.record.Env = mergeMaps(k.network.Env(), record.Env)
		record = k.record
		err = m.register(k)
	}
	if err != nil {
		k.tasks.cancel(err)
		k.network.close()
		_ = os.Remove(m.recordingPath(k.id)) // most have none
		return nil, m.blameDisk(err)
	}
	event := audit.Event{Type: audit.Session, Action: "create", Token: by, Name: record.Profile, Detail: "image " + record.Image}
	if record.Parent != nil {
		event.Detail += ", a copy of session " + record.Parent.Session
	}
	k.log(event)
	boot := func(ctx context.Context) (*booted, error) { return get(ctx, record) }
	if err = k.await(ctx, func(done func(error)) { k.firstBoot(boot, done) }); err == nil {
		// The next gateway would sweep a session that is not in the journal.
		err = cmp.Or(m.cfg.Book.Flush(), k.confirm(ctx))
	}
	if err = m.blameDisk(err); err != nil {
		_ = k.Delete() // the first failure is the one to report
		return nil, err
	}
	k.printExpiry(record.Notebooks...)
	return k, nil
}

func checkEnv(env map[string]string) error {
	size := 0
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return Refuse(ErrInvalid, "the environment variable %.80q has an empty name, '=' in its name, or a NUL", name)
		}
		size += len(name) + len(value) + 2
	}
	if size > maxEnvBytes {
		return Refuse(ErrInvalid, "the environment has %d bytes; the limit is %d", size, maxEnvBytes)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	size := 0
	for name, value := range labels {
		if name == "" {
			return Refuse(ErrInvalid, "a label has an empty name")
		}
		size += len(name) + len(value) + 2
	}
	if size > maxLabelBytes {
		return Refuse(ErrInvalid, "the labels have %d bytes; the limit is %d", size, maxLabelBytes)
	}
	return nil
}

func checkDir(dir string) error {
	if len(dir) > 1024 || strings.ContainsRune(dir, 0) {
		return Refuse(ErrInvalid, "the working directory is over 1024 bytes long or holds a NUL")
	}
	return nil
}

func mergeMaps(layers ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}
