// Package stages carries out a Dockerfile on trees in memory. Only RUN needs a sandbox, and only its
// results are cached, since the other steps cost less than a look-up would. It is the server's own, not a
// public API.
package stages

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/images/internal/stepcache"
	"github.com/cellblock/cellblock/images/rootfs"
)

// revision goes up whenever the same steps would now make something else.
const revision = 1

// maxTrees bounds open files, since each tree has its own.
const maxTrees = 1000

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A Base is what a FROM names.
type Base struct {
	// ID changes with its content.
	ID            string
	Env           map[string]string
	User, WorkDir string
	// Load fills an empty tree.
	Load func(context.Context, *rootfs.Tree) error
}

// A Build is one run of a Dockerfile.
type Build struct {
	File    *dockerfile.File
	Args    map[string]string
	Target  string
	NoCache bool
	// MayRoot lets steps run as root, which is then their default.
	MayRoot bool

	// OpenContext gives the archive that a step's Context names.
	OpenContext func(ctx context.Context, name string) (io.ReadCloser, error)
	FindBase    func(ctx context.Context, name string) (*Base, error)
	// Lend adds the files that a step's network needs, and gives its variables.
	Lend  func(*rootfs.Tree) ([]string, error)
	Start func(ctx context.Context, rootFS string) (Sandbox, error)
	// HTTP fetches for ADD.
	HTTP *http.Client

	Cache  stepcache.Cache
	Budget *rootfs.Budget
	// Scratch is an empty folder that the caller removes.
	Scratch string
	// Say hears of steps, and Output of each line that they print.
	Say, Output func(text string)

	globals  map[string]string
	usedArgs map[string]bool
	stages   map[int]*Stage
	contexts map[string]*rootfs.Tree
	trees    []*rootfs.Tree
}

// A Stage is a file system and its settings, as the steps so far have left them.
type Stage struct {
	// Base is that of the first FROM in its line, and nil for scratch.
	Base *Base
	Tree *rootfs.Tree
	// File is where the tree is saved at least cost.
	File string
	// Key stands for all that went into it.
	Key string
	// IsChanged says that its files are no longer the base's.
	IsChanged bool

	Env           map[string]string
	User, WorkDir string
	// HasUser says that a USER set User, and MadeWorkDir that a WORKDIR made its folder.
	HasUser, MadeWorkDir bool

	index int
	args  map[string]string
	shell []string
}

// Run builds the target and the stages that it needs. The result lasts until Close.
func (b *Build) Run(ctx context.Context) (*Stage, error) {
	b.usedArgs, b.stages, b.contexts = map[string]bool{}, map[int]*Stage{}, map[string]*rootfs.Tree{}
	b.globals = map[string]string{}
	for _, side := range []string{"BUILD", "TARGET"} {
		b.globals[side+"OS"], b.globals[side+"ARCH"], b.globals[side+"PLATFORM"] = "linux", runtime.GOARCH, "linux/"+runtime.GOARCH
	}
	for _, step := range b.File.Args {
		if err := b.declare(step, &Stage{args: b.globals}); err != nil {
			return nil, &dockerfile.Error{Step: step, Err: err}
		}
	}
	target := len(b.File.Stages) - 1
	if b.Target != "" {
		if target = b.File.Find(b.Target); target < 0 {
			return nil, fmt.Errorf("there is no stage named %.80q", b.Target)
		}
	}
	s, err := b.stage(ctx, target)
	for _, name := range slices.Sorted(maps.Keys(b.Args)) {
		if err == nil && !b.usedArgs[name] {
			b.Say(fmt.Sprintf("No ARG took the build argument %.80q", name))
		}
	}
	return s, err
}

// Close frees the trees.
func (b *Build) Close() {
	for _, tree := range b.trees {
		tree.Close()
	}
}

func (b *Build) newTree() (*rootfs.Tree, error) {
	if len(b.trees) >= maxTrees {
		return nil, fmt.Errorf("the build has over %d images, archives, URLs and documents", maxTrees)
	}
	tree, err := rootfs.NewWithin(b.Scratch, b.Budget)
	if err == nil {
		b.trees = append(b.trees, tree)
	}
	return tree, err
}

// stage builds a stage once. It can need only earlier ones.
func (b *Build) stage(ctx context.Context, index int) (*Stage, error) {
	if s := b.stages[index]; s != nil {
		return s, nil
	}
	steps := b.File.Stages[index]
	s, err := b.begin(ctx, steps.From, index)
	if err != nil {
		return nil, atStep(ctx, steps.From, err)
	}
	s.User, s.WorkDir = cmp.Or(s.User, steps.User), cmp.Or(s.WorkDir, steps.WorkDir)
	for _, step := range steps.Steps {
		if err := b.take(ctx, step, s); err != nil {
			return nil, atStep(ctx, step, err)
		}
	}
	b.stages[index] = s
	return s, nil
}

func atStep(ctx context.Context, step dockerfile.Step, err error) error {
	if inner, isPlaced := errors.AsType[*dockerfile.Error](err); isPlaced {
		return inner
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return &dockerfile.Error{Step: step, Err: err}
}

// source gives what a FROM or a --from names: an earlier stage, or else an image.
func (b *Build) source(ctx context.Context, name string, before int) (s *Stage, isStage bool, err error) {
	index := b.File.Find(name)
	if number, err := strconv.Atoi(name); err == nil {
		if index = number; index < 0 || index >= before {
			return nil, false, fmt.Errorf("there is no stage %d before this one", number)
		}
	}
	if index >= 0 && index < before {
		if s, err = b.stage(ctx, index); err == nil {
			_ = os.Remove(s.File) // only its tree is needed now, and there may be no file
		}
		return s, true, err
	}
	s = &Stage{Env: map[string]string{"PATH": defaultPath}, Key: hash(revision), shell: []string{"/bin/sh", "-c"}}
	if s.Tree, err = b.newTree(); err != nil || name == "scratch" {
		return s, false, err
	}
	if s.Base, err = b.FindBase(ctx, name); err != nil {
		return nil, false, err
	}
	maps.Copy(s.Env, s.Base.Env)
	s.User, s.WorkDir = s.Base.User, s.Base.WorkDir
	s.advance(s.Base.ID)
	return s, false, s.Base.Load(ctx, s.Tree)
}

func (b *Build) begin(ctx context.Context, step dockerfile.Step, index int) (*Stage, error) {
	words, err := b.expand(&Stage{args: b.globals}, step.Words[0], step.Flags["platform"])
	if err != nil {
		return nil, err
	}
	name, platform := words[0], words[1]
	if own := b.globals["TARGETPLATFORM"]; platform != "" && !strings.HasPrefix(platform+"/", own+"/") {
		return nil, fmt.Errorf("this machine builds only for %s", own)
	}
	if name == "" {
		return nil, errors.New("the image's name is empty; give its ARG a value before the first FROM")
	}
	b.Say(step.Text)
	from, isStage, err := b.source(ctx, name, index)
	if err != nil {
		return nil, err
	}
	s := *from
	s.index, s.File = index, filepath.Join(b.Scratch, fmt.Sprintf("stage-%d.erofs", index))
	if s.Env, s.args = maps.Clone(from.Env), maps.Collect(maps.All(from.args)); isStage {
		if s.Tree, err = b.newTree(); err == nil {
			err = s.Tree.CopyAll(ctx, from.Tree)
		}
	}
	return &s, err
}

func (b *Build) take(ctx context.Context, step dockerfile.Step, s *Stage) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if step.Kind == dockerfile.Run {
		return b.run(ctx, step, s)
	}
	b.Say(step.Text)
	switch step.Kind {
	case dockerfile.Copy, dockerfile.Add:
		return b.copy(ctx, step, s)
	case dockerfile.Env:
		return b.setEnv(step, s)
	case dockerfile.Arg:
		return b.declare(step, s)
	case dockerfile.Shell:
		s.shell = step.Words
	case dockerfile.User, dockerfile.WorkDir:
		words, err := b.expand(s, step.Words[0])
		switch {
		case err != nil:
			return err
		case words[0] == "":
			return errors.New("its argument is empty")
		case step.Kind == dockerfile.WorkDir:
			return b.setWorkDir(s, s.absolute(words[0]))
		}
		s.User, s.HasUser = words[0], true
	case "CMD", "ENTRYPOINT":
		b.Say("  Sessions don't run this. To begin them with a server, give the build a start command")
	}
	return nil
}

func (b *Build) setWorkDir(s *Stage, dir string) error {
	if err := checkPlace(dir); err != nil {
		return err
	}
	owner, err := b.account(s, s.User)
	if err != nil {
		return err
	}
	isNew := !s.Tree.Has(dir)
	s.MadeWorkDir = isNew || (s.MadeWorkDir && strings.HasPrefix(dir+"/", s.WorkDir+"/"))
	s.WorkDir, s.IsChanged = dir, s.IsChanged || isNew
	s.advance(dockerfile.WorkDir, dir, owner.uid, owner.gid)
	return s.Tree.MkdirAll(dir, rootfs.Attributes{Mode: 0o755, UID: owner.uid, GID: owner.gid})
}

// checkPlace refuses the folders that a sandbox covers with its own.
func checkPlace(name string) error {
	if isCovered(name) {
		return fmt.Errorf("a sandbox has its own %s, so an image can't keep files there", name)
	}
	return nil
}

func isCovered(name string) bool {
	return slices.ContainsFunc([]string{"/.cellblock/", scriptPath + "/", "/tmp/.cellblock/", "/dev/", "/proc/", "/sys/"}, func(dir string) bool {
		return strings.HasPrefix(path.Clean("/"+name)+"/", dir)
	})
}

func (s *Stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.WorkDir, name)
}

// advance makes the key depend on more.
func (s *Stage) advance(inputs ...any) { s.Key = hash(s.Key, inputs) }

func hash(inputs ...any) string {
	text, _ := json.Marshal(inputs) // they are texts and numbers
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
