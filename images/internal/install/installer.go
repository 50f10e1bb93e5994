// Package install installs packages in a root file system and runs its set-up commands, all
// inside gVisor. It is the server's own, not a public API.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/internal/debian"
	"github.com/cellblock/cellblock/images/internal/downloads"
	"github.com/cellblock/cellblock/images/internal/progress"
	"github.com/cellblock/cellblock/images/rootfs"
	"github.com/cellblock/cellblock/sandbox"
)

// Revision goes up whenever the same definition would now build something else.
const Revision = 2

const (
	buildDir = definition.BuildDir
	// keptDir holds the package managers' downloads, which the image's next build gets back.
	keptDir = buildDir + "/downloads"
)

var plainFile = rootfs.Attributes{Mode: 0o644}

// An Installer installs what one image needs.
type Installer struct {
	Tree      *rootfs.Tree
	Env       map[string]string // the image's, which installing adds to
	Libexec   string
	Scratch   func() (string, error) // makes an empty folder that the caller removes
	Downloads downloads.Cache
	Display   *progress.Display

	steps []step
}

// A step is a script that runs in the sandbox.
type step struct {
	title, script string
	env           []string
	// result gets the script's standard output, which is otherwise progress.
	result func(output string)
	// describe turns a line of output into progress, or into "" if it tells of none.
	describe func(line string) string
}

func (w *Installer) add(title, script string) {
	w.steps = append(w.steps, step{title: title, script: script})
}

// tidyScript leaves only the downloads. conda's are archives, which it unpacks beside them in
// folders named NAME-VERSION-BUILD.
const tidyScript = `for name in ` + buildDir + `/*; do [ "$name" = ` + keptDir + ` ] || rm -rf "$name"; done
find ` + keptDir + `/conda -type d -name '*-[0-9]*-*' -prune -exec rm -rf {} +`

// run runs the steps in one sandbox, and takes their changes into the tree.
func (w *Installer) run(ctx context.Context) error {
	if len(w.steps) == 0 {
		return nil
	}
	if !w.Tree.Has("bin/sh") {
		return errors.New("the base has no /bin/sh, so nothing can be installed in it")
	}
	lent, err := LendNetwork(w.Tree)
	if err != nil {
		return err
	}
	builder, err := w.start(ctx)
	if err != nil {
		return err
	}
	defer builder.Close()
	for _, s := range w.steps {
		if err := w.runStep(ctx, builder, s, lent); err != nil {
			return err
		}
	}
	w.Display.Step("Collecting the files")
	// Only to save copying: Seal removes the whole folder.
	_ = builder.Run(ctx, tidyScript, w.environment(nil), io.Discard, io.Discard)
	changes, err := builder.Changes(ctx)
	if err != nil {
		return err
	}
	defer changes.Close()
	builder.Close()
	return w.Tree.ApplyLayer(ctx, changes)
}

func (w *Installer) start(ctx context.Context) (*sandbox.Builder, error) {
	w.Display.Step("Starting the build's sandbox")
	dir, err := w.Scratch()
	if err != nil {
		return nil, err
	}
	if err := w.Tree.Mkdir(buildDir+"/tmp", rootfs.Attributes{Mode: 0o1777}); err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Join(dir, "base.erofs"))
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(w.Tree.WriteEROFS(file), file.Close(), context.Cause(ctx)); err != nil {
		return nil, err
	}
	return sandbox.StartBuilder(ctx, w.Libexec, dir, file.Name())
}

func (w *Installer) runStep(ctx context.Context, builder *sandbox.Builder, s step, lent []string) error {
	w.Display.Step("%s", s.title)
	log := &progress.Log{OnLine: w.Display.Detail}
	if s.describe != nil {
		log.OnLine = func(line string) {
			if detail := s.describe(line); detail != "" {
				w.Display.Detail(detail)
			}
		}
	}
	var stdout io.Writer = log
	var result boundedText
	if s.result != nil {
		stdout = &result
	}
	switch err := builder.Run(ctx, s.script, w.environment(slices.Concat(lent, s.env)), stdout, log); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("%s: %w%s", strings.ToLower(s.title[:1])+s.title[1:], err, log.Tail())
	case s.result != nil:
		s.result(string(result))
	}
	return nil
}

// environment is the image's, with more laid over it.
func (w *Installer) environment(more []string) []string {
	values := maps.Clone(w.Env)
	values["PATH"] += ":/usr/local/sbin:/usr/sbin:/sbin"
	for _, pair := range append([]string{
		"USER=root", "LOGNAME=root", "TMPDIR=" + buildDir + "/tmp", "DEBIAN_FRONTEND=noninteractive",
		"PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_ROOT_USER_ACTION=ignore", "PIP_BREAK_SYSTEM_PACKAGES=1",
		"PIP_CACHE_DIR=" + keptDir + "/pip", "CONDA_PKGS_DIRS=" + keptDir + "/conda", "npm_config_cache=" + keptDir + "/npm",
		"npm_config_update_notifier=false",
	}, more...) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	var env []string
	for name, value := range values {
		env = append(env, name+"="+value)
	}
	return env
}

var (
	// indexVariables point package managers at a mirror.
	indexVariables = []string{
		"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "CONDA_CHANNEL_ALIAS", "NPM_CONFIG_REGISTRY", "npm_config_registry",
	}
	bundleVariables = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "MAMBA_SSL_VERIFY",
	}
)

const lentBundle = buildDir + "/ca-bundle.pem"

// LendNetwork gives the build the host's resolver, proxies and certificate authorities. The
// files go where Seal replaces or removes them, and the variables are returned.
func LendNetwork(tree *rootfs.Tree) (env []string, err error) {
	lend := func(from, to string) bool {
		content, readErr := os.ReadFile(from)
		if readErr == nil {
			err = errors.Join(err, tree.WriteFile(to, content, plainFile))
		}
		return readErr == nil
	}
	lend("/etc/resolv.conf", "etc/resolv.conf")
	lend("/etc/hosts", "etc/hosts")
	for _, bundle := range []string{os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"} {
		if lend(bundle, lentBundle) {
			for _, name := range bundleVariables {
				env = append(env, name+"="+lentBundle)
			}
			break
		}
	}
	for _, pair := range debian.ProxyEnv() {
		name, value, _ := strings.Cut(pair, "=")
		env = append(env, pair, strings.ToUpper(name)+"="+value)
	}
	for _, name := range indexVariables {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env, err
}

// AddAccount gives a tree the account that sessions run as.
func AddAccount(tree *rootfs.Tree) error { return (&Installer{Tree: tree}).addAccount() }

// boundedText keeps the start of what a sandbox writes.
type boundedText []byte

func (b *boundedText) Write(data []byte) (int, error) {
	const limit = 1 << 20
	*b = append(*b, data[:min(len(data), limit-len(*b))]...)
	return len(data), nil
}

// quote makes each word one argument to the shell.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
