package stages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/images/internal/install"
	"github.com/cellblock/cellblock/images/internal/progress"
	"github.com/cellblock/cellblock/images/rootfs"
	"github.com/cellblock/cellblock/sandbox"
)

// scriptPath is not in /.cellblock, which a sandbox may cover.
const scriptPath = "/.cellblock-script"

// A Sandbox serves one step.
type Sandbox interface {
	Run(ctx context.Context, p sandbox.StepProcess, output io.Writer) error
	// WriteChanges writes a layer of all that differs from the sandbox's image.
	WriteChanges(ctx context.Context, to io.Writer) error
	Close()
}

func (b *Build) run(ctx context.Context, step dockerfile.Step, s *Stage) error {
	process, err := b.processOf(step, s)
	if err != nil {
		return err
	}
	if err := s.Tree.MkdirAll("tmp", rootfs.Attributes{Mode: 0o1777}); err != nil {
		return err
	}
	key := hash(s.Key, process, step.Documents)
	var layer *os.File
	var stamp string
	if !b.NoCache && !step.NoCache {
		layer, stamp = b.Cache.Open(key)
	}
	if layer != nil {
		b.Say(step.Text + " (cached)")
	} else {
		b.Say(step.Text)
		made := filepath.Join(b.Scratch, "layer.tar")
		if err := b.runInSandbox(ctx, step, s, process, made); err != nil {
			return err
		}
		if layer, stamp, err = b.Cache.Put(key, made); err != nil {
			return err
		}
	}
	defer layer.Close()
	// A step that runs again may make something else, on which later steps' results must not be laid.
	s.advance(key, stamp)
	s.IsChanged = true
	return s.Tree.ApplyLayer(ctx, layer)
}

func (b *Build) processOf(step dockerfile.Step, s *Stage) (p sandbox.StepProcess, err error) {
	given := cmp.Or(step.As, s.User)
	who, err := b.account(s, given)
	if err == nil && who.uid != install.UserID && !b.MayRoot {
		if s.HasUser || step.As != "" {
			return p, errors.New("the profile doesn't allow root, so steps run only as user (1000)")
		}
		who, err = b.account(s, "") // the base's choice
	}
	if err != nil {
		return p, err
	}
	p = sandbox.StepProcess{Argv: step.Words, Dir: s.absolute("."), UID: who.uid, GID: who.gid, Groups: who.groups}
	if len(step.Documents) > 0 {
		p.Argv = []string{scriptPath}
	} else if !step.IsExec {
		p.Argv = slices.Concat(s.shell, step.Words)
	}
	env := s.variables()
	// Cellblock's images have these for the session's user.
	for name, values := range map[string][2]string{"HOME": {install.Home, who.home}, "USER": {install.UserName, who.name}, "LOGNAME": {install.UserName, who.name}} {
		if env[name] == "" || env[name] == values[0] {
			env[name] = values[1]
		}
	}
	if who.uid == 0 && !strings.Contains(env["PATH"], "/sbin") {
		env["PATH"] += ":/usr/local/sbin:/usr/sbin:/sbin"
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		p.Env = append(p.Env, name+"="+env[name])
	}
	return p, nil
}

func (b *Build) runInSandbox(ctx context.Context, step dockerfile.Step, s *Stage, p sandbox.StepProcess, layerPath string) error {
	lent, err := b.saveWithLoans(ctx, step, s)
	if err != nil {
		return err
	}
	box, err := b.Start(ctx, s.File)
	if err != nil {
		return err
	}
	defer box.Close()
	own, err := ownChanges(ctx, box)
	if err != nil {
		return err
	}
	p.Env = slices.Concat(lent, p.Env) // the last of a name counts
	log := &progress.Log{OnLine: b.Output}
	err = box.Run(ctx, p, log)
	if tail := log.Tail(); err != nil {
		return fmt.Errorf("%w%s", err, tail)
	}
	layer, err := os.Create(layerPath)
	if err != nil {
		return err
	}
	return errors.Join(own.writeOthers(ctx, box, layer, b.Budget.MaxBytes()), layer.Close())
}

// saveWithLoans saves the stage with what only the step's sandbox should have, and gives the variables among that.
func (b *Build) saveWithLoans(ctx context.Context, step dockerfile.Step, s *Stage) ([]string, error) {
	for _, name := range append([]string{".cellblock", scriptPath, "tmp/.cellblock", "etc/resolv.conf", "etc/hosts"}, install.LentToApt...) {
		defer s.Tree.Remember(name)()
		s.Tree.Remove(name)
	}
	// gVisor would cover an empty /tmp with memory, and the next step would miss its files.
	err := errors.Join(s.Tree.MkdirAll("tmp/.cellblock", rootfs.Attributes{Mode: 0o755}),
		s.Tree.WriteFile("etc/hosts", []byte("127.0.0.1\tlocalhost cellblock\n::1\tlocalhost\n"), rootfs.Attributes{Mode: 0o644}),
		s.Tree.WriteFile("etc/resolv.conf", nil, rootfs.Attributes{Mode: 0o644}))
	for _, script := range step.Documents {
		err = errors.Join(err, s.Tree.WriteFile(scriptPath, []byte(script.Content), rootfs.Attributes{Mode: 0o755}))
	}
	lent, lendErr := b.Lend(s.Tree)
	if err = errors.Join(err, lendErr); err != nil {
		return nil, err
	}
	return lent, s.Tree.Save(ctx, s.File)
}
