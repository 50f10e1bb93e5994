package images

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/images/internal/install"
	"github.com/cellblock/cellblock/images/internal/oci"
	"github.com/cellblock/cellblock/images/internal/progress"
	"github.com/cellblock/cellblock/images/internal/stages"
	"github.com/cellblock/cellblock/images/internal/stepcache"
	"github.com/cellblock/cellblock/images/rootfs"
)

// operator owns the steps of builds on a data folder. No tenant's name begins so.
const operator = "+operator"

// A DockerBuild is a Dockerfile, and what else makes an image of it.
type DockerBuild struct {
	Name string
	File *dockerfile.File
	// OpenContext gives the tar archive that a step's Context names. It may be compressed.
	OpenContext func(ctx context.Context, name string) (io.ReadCloser, error)
	Args        map[string]string
	Target      string
	NoCache     bool
	// These are as in a definition.
	Kernel, Start, Ready string
}

func (b DockerBuild) definition() definition.Definition {
	return definition.Definition{Name: b.Name, Kernel: b.Kernel, Start: strings.TrimSpace(b.Start), Ready: strings.TrimSpace(b.Ready)}
}

// Validate says what no build could do.
func (b DockerBuild) Validate() error {
	if b.Target != "" && b.File.Find(b.Target) < 0 {
		return errors.New("the Dockerfile has no stage named " + dockerfile.Shown(b.Target))
	}
	return b.definition().Validate()
}

func (s *Store) steps(owner string, maxBytes int64) stepcache.Cache {
	return stepcache.Cache{Dir: s.path(stepsDir), Owner: owner, MaxBytes: maxBytes}
}

// A dockerRun is a DockerBuild under way, for the operator or for a tenant.
type dockerRun struct {
	DockerBuild
	draft   *draft
	display *progress.Display
	engine  stages.Build
	// own has what is known of the bases that are Cellblock's images.
	own map[*stages.Base]*ownBase
}

type ownBase struct {
	manifest
	kernelspecs kernelspecs
}

// run builds the stages. Unless isCurrent accepts the key of their result, it then adds the image's files
// to the draft, and describes them.
func (r *dockerRun) run(ctx context.Context, isCurrent func(key string) bool) (m *manifest, err error) {
	e := &r.engine
	e.File, e.Args, e.Target, e.NoCache, e.OpenContext = r.File, r.Args, r.Target, r.NoCache, r.OpenContext
	e.Say = func(text string) { r.display.Step("%s", text) }
	if e.Scratch, err = r.draft.scratch(); err != nil {
		return nil, err
	}
	r.own = map[*stages.Base]*ownBase{}
	defer e.Close()
	stage, err := e.Run(ctx)
	if err != nil {
		return nil, err
	}
	base := cmp.Or(r.own[stage.Base], &ownBase{})
	def := r.describeStage(stage, base.Image)
	own, err := def.Key()
	if err != nil {
		return nil, err
	}
	givesWorkDir := stage.MadeWorkDir && !stage.HasUser
	key := recipeKey(own, stage.Key, map[bool]string{true: "gives the working directory"}[givesWorkDir])
	if isCurrent(key) {
		return nil, nil
	}

	w := &install.Installer{Tree: stage.Tree, Env: install.SessionEnv(stage.Env), Display: r.display}
	if stage.Env["SHELL"] == "" && !w.Tree.Has("bin/bash") {
		w.Env["SHELL"] = "/bin/sh"
	}
	image := Image{Name: r.Name, Env: w.Env}
	describeSessions(def, &image, base.Image)
	if base.ID != "" && !stage.IsChanged && w.Env["PATH"] == base.Env["PATH"] { // which is in a file too
		image.Lock, r.draft.files[rootFSFile] = base.Lock, base.Files[rootFSFile]
		err = linkOrCopy(ctx, base.RootFS, r.draft.path(rootFSFile))
	} else {
		if givesWorkDir { // under Docker it would be written to as root
			w.Tree.Own(stage.WorkDir, install.UserID)
		}
		image.Lock, err = r.store(ctx, w, stage.File)
	}
	if err == nil {
		err = describeKernel(ctx, def, r.draft, w, &image, base.Image, base.kernelspecs)
	}
	return &manifest{Image: image, Definition: key}, err
}

// describeStage says in a definition's terms all that is not in the files.
func (r *dockerRun) describeStage(stage *stages.Stage, base Image) definition.Definition {
	def := r.definition()
	def.Env, def.WorkDir = stage.Env, stage.WorkDir
	if def.User = base.User; stage.HasUser {
		def.User = "user"
		switch uid, err := stage.UID(); {
		case err == nil && uid == 0:
			def.User = definition.Root
		case uid != install.UserID:
			r.display.Step("Sessions run as user (%d), so %.80q counts only for the build", install.UserID, stage.User)
		}
	}
	if def.User == definition.Root && !r.engine.MayRoot {
		r.display.Step("The profile doesn't allow root, so the image's commands run as user")
		def.User = "user"
	}
	return def
}

func (r *dockerRun) store(ctx context.Context, w *install.Installer, file string) (Lock, error) {
	r.display.Step("Storing the image")
	restoreTmp := func() {}
	if entries, _ := fs.ReadDir(w.Tree, "tmp"); len(entries) > 0 { // which Docker keeps
		restoreTmp = w.Tree.Remember("tmp")
	}
	if err := w.Seal(); err != nil {
		return nil, err
	}
	restoreTmp()
	if err := errors.Join(w.Tree.Mkdir("tmp", rootfs.Attributes{Mode: 0o1777}), w.Tree.Save(ctx, file)); err != nil {
		return nil, err
	}
	return w.Lock(ctx), r.draft.adopt(ctx, rootFSFile, file)
}

// ownImage makes a base of one of Cellblock's images.
func (r *dockerRun) ownImage(m manifest) *stages.Base {
	own := &ownBase{manifest: m}
	base := &stages.Base{ID: m.ID, Env: m.Env, User: m.User, WorkDir: m.WorkDir, Load: func(_ context.Context, tree *rootfs.Tree) error {
		err := tree.LoadEROFS(m.RootFS)
		own.kernelspecs = findKernelspecs(&install.Installer{Tree: tree, Env: m.Env})
		return err
	}}
	r.own[base] = own
	return base
}

// pulledImage makes a base of an OCI image. It is unpacked once, and then kept with the owner's steps.
func (r *dockerRun) pulledImage(image *oci.Image) *stages.Base {
	base := &stages.Base{ID: image.ID, Env: image.Env, User: image.User}
	if image.WorkDir != "" {
		base.WorkDir = path.Clean("/" + image.WorkDir)
	}
	base.Load = func(ctx context.Context, tree *rootfs.Tree) error {
		key := recipeKey("pulled", image.ID)
		file, _ := r.engine.Cache.Open(key)
		if file == nil {
			unpacked := filepath.Join(r.engine.Scratch, "pulled.erofs")
			defer os.Remove(unpacked)
			err := r.unpack(ctx, image, unpacked)
			if err == nil {
				file, _, err = r.engine.Cache.Put(key, unpacked)
			}
			if err != nil {
				return err
			}
		}
		if err := tree.LoadFile(file); err != nil {
			return err
		}
		return tree.MkdirAll(base.WorkDir, rootfs.Attributes{Mode: 0o755})
	}
	return base
}

func (r *dockerRun) unpack(ctx context.Context, image *oci.Image, to string) error {
	tree, err := rootfs.NewWithin(r.engine.Scratch, r.engine.Budget)
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := image.Unpack(ctx, tree, r.display); err != nil {
		return err
	}
	return tree.Save(ctx, to)
}

// isFileReference tells the bases that are files of the host.
func isFileReference(name string) bool {
	return slices.ContainsFunc([]string{definition.LayoutBase, definition.ArchiveBase}, func(form string) bool { return strings.HasPrefix(name, form) })
}
