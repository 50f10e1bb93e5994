package images

import (
	"context"
	_ "embed"
	"io"

	"github.com/cellblock/cellblock/images/internal/debian"
)

// Default is the name of the image that a session gets unless it asks for another.
const Default = "python3"

//go:embed definitions/python3.sh
var defaultSetup string

var defaultDefinition = debianDefinition{
	Name: Default,
	Recipe: debian.Recipe{
		Suite: "trixie",
		Packages: []string{
			"ca-certificates", "curl", "git", "netbase", "procps", "tzdata", "tzdata-legacy", "unzip",
			"libopenblas0-pthread", // the reference BLAS that comes otherwise is many times slower
			"python-is-python3", "python3-pip",
			"python3-debugpy", "python3-ipykernel", "python3-ipython", "python3-ipywidgets",
			"python3-matplotlib", "python3-matplotlib-inline", "python3-numpy", "python3-openpyxl",
			"python3-pandas", "python3-pil", "python3-scipy", "python3-seaborn", "python3-sklearn",
			"python3-tqdm",
		},
		Setup: defaultSetup,
	},
	KernelspecDir: "usr/share/jupyter/kernels/python3",
	Env: map[string]string{
		"HOME":    "/home/user",
		"LANG":    "C.UTF-8",
		"LOGNAME": "user",
		"PATH":    "/home/user/.local/bin:/usr/local/bin:/usr/bin:/bin",
		"SHELL":   "/bin/bash",
		"USER":    "user",
	},
	Preload: []string{"numpy", "pandas", "matplotlib.pyplot"},
}

// EnsureDefault returns the default image. If the store lacks it, or has one from an older
// definition, it comes from the user's cache or else is built, which takes minutes.
// progress may be nil; it gets nothing when there is nothing to do.
func (s *Store) EnsureDefault(ctx context.Context, progress io.Writer) (Image, error) {
	return s.ensure(ctx, defaultDefinition, progress)
}

// Missing is a program or file that a build needs, and the Debian or Ubuntu package that has it.
type Missing = debian.Missing

// MissingTools lists what this user must install to build an image.
func MissingTools() []Missing { return debian.MissingTools() }

// CheckBuild says why this user can't build an image here and how to put it right, or returns
// nil. It covers MissingTools and, without root, the user's subordinate ids.
func CheckBuild() error { return debian.CheckHost() }
