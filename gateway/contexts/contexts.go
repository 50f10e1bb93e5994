// Package contexts runs code in further kernels of a session's sandbox, for every face. The kernels
// and their queues are the guest's. This package chooses among them, holds them to the session's
// limits, and audits them. It is the server's own package.
package contexts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const (
	maxDirBytes = 4096
	// tidyWait bounds the removal of a context that did not start.
	tidyWait = 10 * time.Second
)

// idPattern fits a UUID and a kernelspec's name. It bounds what a sandbox can put in the audit log.
var idPattern = regexp.MustCompile(`^[A-Za-z0-9._+-]{1,64}$`)

var errNoSuchID = kernels.Refuse(kernels.ErrNotFound, "no context has such an id")

func checkID(id string) error {
	if !idPattern.MatchString(id) {
		return kernels.Refuse(errNoSuchID, "the session has no context %.80q", id)
	}
	return nil
}

// A Service serves every face of one gateway. It is safe for concurrent use.
type Service struct {
	manager *kernels.Manager

	mu      sync.Mutex
	pending map[*kernels.Kernel]load
}

// New makes a service.
func New(manager *kernels.Manager) *Service {
	return &Service{manager: manager, pending: map[*kernels.Kernel]load{}}
}

// A visit is one use of a session's sandbox.
type visit struct {
	ctx     context.Context
	k       *kernels.Kernel
	sandbox *remote.Client
	release func()
}

func enter(ctx context.Context, k *kernels.Kernel) (visit, error) {
	sandbox, release, err := k.Remote(ctx)
	return visit{ctx, k, sandbox, release}, err
}

func (v visit) change(action link.ContextAction, id string, spec *link.ContextSpec) (link.Context, error) {
	if err := checkID(id); err != nil {
		return link.Context{}, err
	}
	changed, err := v.sandbox.ChangeContext(v.ctx, link.ContextRequest{Action: action, ID: id, Spec: spec, MayRoot: checkRoot(v.k) == nil})
	changed.ID = id // whatever the guest says
	return changed, err
}

func (v visit) survey() ([]link.Context, catalogue, error) {
	existing, found, err := v.sandbox.Contexts(v.ctx)
	return existing, catalogueOf(v.k.Image(), found), err
}

func (v visit) dir() string { return cmp.Or(v.k.View().Dir, kernels.WorkDir) }

// addDefault makes sure of a kernelspec's default context, which has its name.
func (v visit) addDefault(of kernelspec) error {
	_, err := v.change(link.ContextAdd, of.name, of.contextIn(v.dir()))
	return err
}

// defaultNamed finds the kernelspec of a default context that may not exist yet. Otherwise it gives missing.
func (v visit) defaultNamed(id string, missing error) (kernelspec, error) {
	_, specs, err := v.survey()
	if spec, found := specs.named(id); err != nil || (found && !spec.isMain) {
		return spec, err
	}
	return kernelspec{}, missing
}

// start gives a context a new kernel.
func (v visit) start(id string) (link.Context, error) {
	started, err := v.change(link.ContextRestart, id, nil)
	if remote.CauseOf(err) == link.CauseConflict {
		err = failedStart(v.k, err.Error())
	}
	return started, err
}

// failedStart adds any limit that a kernel's last words point to.
func failedStart(k *kernels.Kernel, text string) error {
	text = fmt.Sprintf("%.1000s", text)
	for _, hit := range limits.Diagnose(new(k.View().Limits), wire.New(wire.IOPub, "error", "", nil, map[string]string{"evalue": text})).Hits {
		text += "\n" + hit.Text
	}
	return kernels.Refuse(kernels.ErrConflict, "%s", text)
}

// checkRoot asks for sudo, so that whoever may run code in the session may use all of its contexts.
func checkRoot(k *kernels.Kernel) error {
	err := k.CheckRoot(false)
	if err == nil && !k.View().Sudo {
		return kernels.Refuse(kernels.ErrForbidden, "a context can be root's only in a session that was made with sudo")
	}
	return err
}

func isMissing(err error) bool {
	return remote.CauseOf(err) == link.CauseNotFound || errors.Is(err, errNoSuchID)
}

func describe(c link.Context) client.Context {
	state := client.ContextStopped
	if c.Runs > 0 {
		state = client.ContextBusy
	} else if c.HasKernel {
		state = client.ContextIdle
	}
	user := kernels.UserAccount
	if c.AsRoot {
		user = kernels.RootAccount
	}
	return client.Context{ID: c.ID, User: user, Language: c.Language, Kernelspec: c.Kernelspec, Dir: c.Dir, State: state, Default: c.ID == c.Kernelspec}
}

// List gives the session's own kernel, each other kernelspec's default context whether or not it has
// been used, and then the contexts that were created, oldest first.
func (s *Service) List(ctx context.Context, k *kernels.Kernel) ([]client.Context, error) {
	v, err := enter(ctx, k)
	if err != nil {
		return nil, err
	}
	defer v.release()
	existing, specs, err := v.survey()
	if err != nil {
		return nil, err
	}
	listed := []client.Context{}
	for _, spec := range specs {
		entry := link.Context{ID: spec.name, ContextKind: spec.contextIn(v.dir()).ContextKind, HasKernel: spec.isMain}
		if at := slices.IndexFunc(existing, func(c link.Context) bool { return c.ID == spec.name }); at >= 0 {
			entry, existing = existing[at], slices.Concat(existing[:at], existing[at+1:])
		}
		described := describe(entry)
		if spec.isMain {
			if described.ID = client.MainContext; k.View().State == kernels.StateBusy {
				described.State = client.ContextBusy
			}
		}
		listed = append(listed, described)
	}
	for _, c := range existing {
		listed = append(listed, describe(c))
	}
	return listed, nil
}

// Create adds a context and starts its kernel.
func (s *Service) Create(ctx context.Context, k *kernels.Kernel, o client.ContextOptions) (client.Context, error) {
	switch {
	case o.Language != "" && o.Kernelspec != "":
		return client.Context{}, kernels.Refuse(kernels.ErrInvalid, "a context takes a language or a kernelspec, not both")
	case len(o.Dir) > maxDirBytes || strings.Contains(o.Dir, "\x00"):
		return client.Context{}, kernels.Refuse(kernels.ErrInvalid, "the working directory can't hold a NUL or be over %d bytes", maxDirBytes)
	case o.User == kernels.RootAccount:
		if err := checkRoot(k); err != nil {
			return client.Context{}, err
		}
	case o.User != "" && o.User != kernels.UserAccount:
		return client.Context{}, kernels.Refuse(kernels.ErrInvalid, "the user must be %q or %q, not %.40q", kernels.UserAccount, kernels.RootAccount, o.User)
	}
	v, err := enter(ctx, k)
	if err != nil {
		return client.Context{}, err
	}
	defer v.release()
	_, specs, err := v.survey()
	if err != nil {
		return client.Context{}, err
	}
	spec, err := specs.choose(o.Language, o.Kernelspec)
	if err != nil {
		return client.Context{}, err
	}
	id, dir := uuid.NewString(), path.Clean(o.Dir)
	if !path.IsAbs(dir) {
		dir = path.Join(v.dir(), dir)
	}
	how := spec.contextIn(dir)
	if o.User == kernels.RootAccount {
		how.AsRoot, how.TCP = true, true // the guest dials Unix sockets as the user
	}
	created, err := v.change(link.ContextAdd, id, how)
	if err == nil {
		created, err = v.start(id)
	}
	if s.noteChange(v, "create", "the new context", id, err); err != nil {
		var cancel context.CancelFunc
		v.ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), tidyWait)
		defer cancel()
		_, _ = v.change(link.ContextRemove, id, nil) // the first failure is the one to report
	}
	return describe(created), err
}

// Restart gives a context a new kernel. It ends the running execution, and those that wait go on.
func (s *Service) Restart(ctx context.Context, k *kernels.Kernel, id string) (client.Context, error) {
	if id == client.MainContext {
		return client.Context{}, kernels.Refuse(kernels.ErrInvalid, "%q is the session's own kernel; restart the session instead", id)
	}
	v, err := enter(ctx, k)
	if err != nil {
		return client.Context{}, err
	}
	defer v.release()
	restarted, err := v.start(id)
	if isMissing(err) {
		var spec kernelspec
		if spec, err = v.defaultNamed(id, err); err == nil {
			err = v.addDefault(spec)
		}
		if err != nil {
			return client.Context{}, err
		}
		restarted, err = v.start(id)
	}
	s.noteChange(v, "restart", "the restart of the context", id, err)
	return describe(restarted), err
}

// Delete ends a context with its executions. A default one is made again when it is next used.
func (s *Service) Delete(ctx context.Context, k *kernels.Kernel, id string) error {
	if id == client.MainContext {
		return kernels.Refuse(kernels.ErrInvalid, "%q is the session's own kernel, and goes only with the session", id)
	}
	v, err := enter(ctx, k)
	if err != nil {
		return err
	}
	defer v.release()
	if _, err = v.change(link.ContextRemove, id, nil); isMissing(err) {
		_, err = v.defaultNamed(id, err)
		return err
	}
	s.noteChange(v, "delete", "the deletion of the context", id, err)
	return err
}

func (s *Service) noteChange(v visit, action, phrase, id string, err error) {
	event := audit.Event{Action: action, Name: id, Token: tenants.TokenName(v.ctx), Outcome: "failed"}
	if err == nil { // an error may quote the kernel, so the log doesn't get it
		event.Outcome = "ok"
		v.k.NoteBeside(id, fmt.Sprintf("%s %q", phrase, id))
	}
	s.record(v.k, event)
}

func (s *Service) record(k *kernels.Kernel, event audit.Event) {
	event.Type, event.Session, event.Tenant = audit.Context, k.ID(), k.View().Tenant
	s.manager.Audit().Record(event)
}
