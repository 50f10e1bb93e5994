package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/internal/progress"
)

// DefaultCondaPrefix is also where the Jupyter Docker Stacks have their environment.
const DefaultCondaPrefix = "/opt/conda"

const (
	micromamba   = buildDir + "/micromamba"
	noMicromamba = "conda packages need micromamba on PATH: unpack bin/micromamba from conda-forge's micromamba package, or see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
)

// CheckHost says what this machine lacks for a definition, before any time is spent on it.
func CheckHost(def definition.Definition) error {
	if _, err := exec.LookPath("micromamba"); err != nil && len(def.Conda) > 0 {
		return errors.New(noMicromamba)
	}
	return nil
}

// Install carries out a definition on the tree, which holds its base.
func (w *Installer) Install(ctx context.Context, def definition.Definition) error {
	for _, file := range def.Files {
		w.Display.Detail("Copying /" + file.From)
		if err := w.Tree.Copy(ctx, def.Source, file.From, file.To); err != nil {
			return err
		}
		w.Tree.MakeReachable(file.To)
	}
	imported := def.Env["CONDA_PREFIX"]
	usesConda := len(def.Conda) > 0 || imported != ""
	if usesConda {
		w.Env["CONDA_PREFIX"] = cmp.Or(imported, w.Env["CONDA_PREFIX"], DefaultCondaPrefix)
		w.Env["PATH"] = prependPath(prependPath(w.Env["PATH"], w.Env["CONDA_PREFIX"]+"/bin"), userBin)
	}
	if len(def.Npm) > 0 {
		w.Env["NODE_PATH"] = prependPath(w.Env["NODE_PATH"], "/"+npmModules)
	}
	path := w.Env["PATH"]
	maps.Copy(w.Env, def.Env)
	w.Env["PATH"] = strings.NewReplacer("${PATH}", path, "$PATH", path).Replace(w.Env["PATH"])

	err := errors.Join(w.addAccount(), w.planApt(ctx, def.Apt))
	if usesConda && err == nil {
		err = w.planConda(ctx, def)
	}
	if err = errors.Join(err, w.planPip(def)); err != nil {
		return err
	}
	if len(def.Npm) > 0 {
		w.add("Installing the npm packages", require("npm", "add nodejs to conda, or npm to apt")+
			"npm install --global --prefix /usr/local --no-audit --no-fund "+quote(def.Npm...))
	}
	for i, command := range def.Setup {
		first, _, _ := strings.Cut(command, "\n")
		w.add(fmt.Sprintf("Running set-up command %d (%.60s)", i+1, progress.Printable(first)), command)
	}
	return w.runKeepingDownloads(ctx, def.Name)
}

// runKeepingDownloads only reports the cache's troubles, since a build can do without it.
func (w *Installer) runKeepingDownloads(ctx context.Context, image string) error {
	if len(w.steps) == 0 {
		return nil
	}
	if err := w.Downloads.Lend(ctx, image, w.Tree); err != nil {
		w.Display.Step("Building without the earlier downloads: %v", err)
	}
	if err := w.run(ctx); err != nil {
		return err
	}
	if info, err := w.Tree.Lstat(keptDir); err == nil && info.IsDir() {
		if err := w.Downloads.Keep(ctx, image, w.Tree, keptDir[1:]); err != nil {
			w.Display.Step("Could not keep the downloads: %v", err)
		}
	}
	return nil
}

func (w *Installer) planConda(ctx context.Context, def definition.Definition) error {
	prefix := w.Env["CONDA_PREFIX"]
	hasKernel := def.Kernel != "" || def.Kernelspec != nil || w.Tree.Has(prefix+"/share/jupyter/kernels")
	if len(def.Conda) > 0 || !hasKernel {
		if err := w.lendMicromamba(ctx); err != nil {
			return err
		}
		channels := def.Channels
		if len(channels) == 0 {
			channels = []string{"conda-forge"}
		}
		options := `--yes --no-rc --root-prefix ` + buildDir + `/mamba --prefix "$CONDA_PREFIX" --override-channels`
		for _, channel := range channels {
			options += " --channel " + quote(channel)
		}
		var script string
		if len(def.Conda) > 0 {
			verb := "create"
			if w.Tree.Has(prefix + "/conda-meta") {
				verb = "install"
			}
			script = fmt.Sprintf("env -u CONDA_PREFIX %s %s %s %s\n", micromamba, verb, options, quote(def.Conda...))
		}
		if !hasKernel {
			// An environment.yml seldom lists the kernel that a notebook needs, or nbformat,
			// without which plotly shows nothing.
			script += fmt.Sprintf(`if [ -x "$CONDA_PREFIX/bin/python" ] && [ ! -d "$CONDA_PREFIX/share/jupyter/kernels" ]; then
	%s install %s --freeze-installed ipykernel nbformat
fi`, micromamba, options)
		}
		w.steps = append(w.steps, step{title: "Installing the conda packages", script: script, env: []string{"HOME=" + buildDir + "/tmp"}})
	}
	// The image is read-only, so what is not compiled now is compiled in every session.
	w.add("Compiling Python's modules", `for library in "$CONDA_PREFIX"/lib/python3.*; do
	[ -L "$library" ] || [ ! -d "$library" ] || "$CONDA_PREFIX/bin/python" -m compileall -qq -x '/tests?/' "$library" || :
done`)
	w.steps = append(w.steps, step{
		title: "Activating the conda environment",
		script: `env -0; printf '\0'
"$(command -v bash || echo sh)" -c 'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script" >&2; done; env -0'`,
		result: func(output string) {
			for name, value := range activated(output) {
				if _, isGiven := def.Env[name]; !isGiven {
					w.Env[name] = value
				}
			}
		},
	})
	return nil
}

func (w *Installer) lendMicromamba(ctx context.Context) error {
	program, err := exec.LookPath("micromamba")
	if err != nil {
		return errors.New(noMicromamba)
	}
	return w.Tree.Copy(ctx, os.DirFS(filepath.Dir(program)), filepath.Base(program), micromamba)
}

// activated returns the variables that conda's activation scripts set, such as GDAL_DATA, from
// a listing of the environment before and after them. What was lent is not among them.
func activated(listings string) map[string]string {
	before, after, _ := strings.Cut(listings, "\x00\x00")
	known := strings.Split(before, "\x00")
	set := map[string]string{}
	for pair := range strings.SplitSeq(after, "\x00") {
		name, value, ok := strings.Cut(pair, "=")
		isShells := slices.Contains([]string{"", "_", "SHLVL", "PWD", "OLDPWD", "PATH"}, name)
		if ok && !isShells && !slices.Contains(known, pair) && !strings.Contains(name, "BACKUP") && !strings.Contains(value, buildDir) {
			set[name] = value
		}
	}
	return set
}

func (w *Installer) planPip(def definition.Definition) error {
	if len(def.Pip) == 0 {
		return nil
	}
	const requirements, constraints = buildDir + "/requirements.txt", buildDir + "/constraints.txt"
	w.add("Installing the pip packages", require("python3", "add python to conda, or python3-pip to apt")+
		"python3 -m pip install --no-input --progress-bar off --requirement "+requirements+" --constraint "+constraints)
	return errors.Join(
		w.Tree.WriteFile(requirements, []byte(strings.Join(def.Pip, "\n")), plainFile),
		w.Tree.WriteFile(constraints, []byte(strings.Join(def.Constraints, "\n")), plainFile))
}

// require is a line of script that fails with advice if a program is missing.
func require(program, advice string) string {
	return fmt.Sprintf("command -v %[1]s >/dev/null || { echo 'The image has no %[1]s: %[2]s.'; exit 1; }\n", program, advice)
}

// prependPath puts dir first in a list such as PATH.
func prependPath(list, dir string) string {
	others := slices.DeleteFunc(filepath.SplitList(list), func(d string) bool { return d == dir })
	return strings.Join(append([]string{dir}, others...), ":")
}
