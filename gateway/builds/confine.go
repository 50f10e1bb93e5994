package builds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

// sandboxPrefix begins no id of a session's sandbox.
const sandboxPrefix = "build-"

const meterInterval = 500 * time.Millisecond

// pullNetwork is where a pull may lead. Registries send their clients on to token servers and content
// networks of their own choosing, so any public host is open for HTTPS. The addresses that are not public
// are only those that the profile lists.
func pullNetwork(registries []string, profile policy.Network) (policy.Network, error) {
	hosts, err := images.RegistryHosts(registries)
	return policy.Network{Allow: slices.Concat(hosts, []string{"*:443"}, profile.Allow), Private: profile.Private}, err
}

// confine gives the build the profile's network and limits, and nothing of the host's.
func (j *job) confine() (_ images.Confinement, closeAll func(), err error) {
	s, p := j.s, j.profile
	config := egress.Config{
		Network: p.Network, Credentials: p.Credentials, Upstream: s.cfg.Upstream, Authority: s.cfg.Authority,
		Limits: egress.Limits{Connections: int(p.Connections), PerSecond: p.ConnectionsPerSecond}, OnEvent: j.logConnection,
	}
	steps, err := egress.New(config)
	if err != nil {
		return images.Confinement{}, nil, err
	}
	config.Credentials = nil
	var pulls *egress.Proxy
	if config.Network, err = pullNetwork(p.Registries, p.Network); err == nil {
		pulls, err = egress.New(config)
	}
	if err != nil {
		steps.Close()
		return images.Confinement{}, nil, err
	}
	disk := int64(p.DiskBytes)
	c := images.Confinement{
		MayRoot: p.AllowsRoot(), DiskBytes: disk, CacheBytes: min(disk, cmp.Or(s.kernels.Quota(j.caller.Tenant).StorageBytes, disk)),
		Download: through(steps), Pull: through(pulls), Registries: p.Registries, Logins: j.plan.Logins, Say: j.say, Output: j.output,
		Start: func(ctx context.Context, rootFS string) (images.StepSandbox, error) {
			return j.startSandbox(ctx, rootFS, steps)
		},
	}
	for name, value := range steps.Env() {
		c.Env = append(c.Env, name+"="+value)
	}
	return c, func() {
		steps.Close()
		pulls.Close()
	}, nil
}

// through knows no proxy variable, and dials only by the proxy's rules. It keeps no connection, since idle
// ones would count against the steps' limit.
func through(proxy *egress.Proxy) http.RoundTripper {
	return &http.Transport{DialContext: proxy.DialContext, DisableKeepAlives: true, TLSHandshakeTimeout: time.Minute, ResponseHeaderTimeout: time.Minute}
}

func (j *job) logConnection(event egress.Event) {
	entry := audit.Event{
		Type: audit.Connection, Tenant: j.caller.Tenant, Token: j.caller.TokenName, Name: "build " + j.build.ID, Host: event.Host, Port: event.Port,
		Sent: event.Sent, Received: event.Received, Duration: event.Duration, Outcome: string(event.Verdict), Detail: event.Reason,
	}
	if event.Address.IsValid() {
		entry.Address = event.Address.String()
	}
	j.s.kernels.Audit().Record(entry)
}

// A stepSandbox is like a session's, and serves one RUN as a command, so that a step's root is held as a session's.
type stepSandbox struct {
	j        *job
	box      *sandbox.Sandbox
	commands *remote.Client
	leave    func()
}

func (j *job) startSandbox(ctx context.Context, rootFS string, proxy *egress.Proxy) (images.StepSandbox, error) {
	host, p := j.s.cfg.Host, j.profile
	leave, err := j.s.kernels.AdmitBuild(j.caller.Tenant, int64(p.MemoryBytes))
	if err != nil {
		return nil, err
	}
	spec := host.NewSpec(rootFS, sandbox.Limits(machine.LimitsOf(p.Limits)))
	spec.Options.Hardened, spec.Options.Platform = p.Hardened, p.Platform
	box, err := host.Start(ctx, sandboxPrefix+machine.NewID(), spec)
	if err != nil {
		leave()
		return nil, err
	}
	commands := remote.New(box.Link(), link.KernelSpec{Dir: "/", Limits: machine.Spec{Limits: p.Limits}.Rlimits()})
	if p.AllowsRoot() {
		commands = commands.AsRoot()
	}
	started := &stepSandbox{j, box, commands, leave}
	box.Link().HandleQuestions(func(question link.Question) link.Answer {
		if question == link.MaySudo && p.AllowsRoot() { // the step could as well have been root's
			return link.Answer{}
		}
		return link.Answer{Error: "the build's profile allows neither root nor sudo"}
	})
	// By its answer the guest has made its own files, those for root too.
	if _, err = commands.Stat(ctx, "/"); err == nil {
		err = proxy.Attach(ctx, box.Link())
	}
	if err != nil {
		err = started.explain(err)
		started.Close()
		return nil, fmt.Errorf("start the step's sandbox: %w", err)
	}
	return started, nil
}

// Run holds a step to the time of one execution, and all steps together to the CPU time of one session.
func (s *stepSandbox) Run(ctx context.Context, process sandbox.StepProcess, output io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	p, before := s.j.profile, s.j.usedCPU
	if p.ExecutionSeconds > 0 {
		defer time.AfterFunc(p.ExecutionSeconds.Duration(), func() { cancel(overLimit("execution_time", p.ExecutionSeconds)) }).Stop()
	}
	if p.CPUSeconds > 0 {
		go func() {
			for ticks := time.Tick(meterInterval); ctx.Err() == nil; <-ticks {
				if usage, err := s.box.Usage(); err == nil && before+usage.CPU > p.CPUSeconds.Duration() {
					cancel(overLimit("cpu_time", p.CPUSeconds))
				}
			}
		}()
	}
	command, err := s.commands.Start(ctx, remote.Launch{CommandSpec: link.CommandSpec{Argv: sandbox.StepCommand(process), Followed: true}})
	if err == nil {
		command, err = s.commands.Attach(ctx, &remote.Reading{ID: command.ID, Follow: true, Take: func(piece link.Output, _ int64) error {
			_, err := output.Write(piece.Data)
			return err
		}})
	}
	switch {
	case err != nil:
		return s.explain(cmp.Or(context.Cause(ctx), err))
	case command.Exit.Code != 0:
		return fmt.Errorf("exit status %d", command.Exit.Code)
	}
	return nil
}

func (s *stepSandbox) WriteChanges(ctx context.Context, to io.Writer) error {
	return s.explain(s.box.WriteChanges(ctx, to))
}

// explain says so if the memory limit ended the sandbox.
func (s *stepSandbox) explain(err error) error {
	if err != nil && s.box.Death().OutOfMemory {
		return errors.New(s.box.Death().Detail)
	}
	return err
}

func (s *stepSandbox) Close() {
	usage, _ := s.box.Usage() // a dead one has none
	s.j.usedCPU += usage.CPU
	if err := s.box.Destroy(); err != nil {
		s.j.s.cfg.Log.Error("a build's sandbox was not fully removed", "sandbox", s.box.ID(), "error", err)
	}
	s.leave()
}
