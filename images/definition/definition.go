// Package definition reads the files that describe an environment: Cellblock's own in TOML or
// YAML, conda's environment.yml and pip's requirements.txt. It is the server's own, not a
// public API.
package definition

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/configfile"
)

// BuildDir is a folder that exists while an image is built, and is not part of it.
const BuildDir = "/.cellblock/build"

// Root is the one user besides the session's own that an image can name.
const Root = "root"

const maxScriptBytes = 64 << 10

// The forms of Base that are not an image's name.
const (
	Debian        = "debian"
	DebianTesting = "debian-testing"
	RegistryBase  = "docker://"
	LayoutBase    = "oci:"
	ArchiveBase   = "docker-archive:"
	defaultPython = "python3"
)

// Definition says what goes into an image.
type Definition struct {
	Name string
	Base string `json:"-"` // what it leads to counts for the cache, and not how it is spelled

	Files       []File
	Apt         []string
	Channels    []string
	Conda       []string
	Pip         []string // lines of a requirements file, with includes resolved
	Constraints []string // the same, for pip's -c
	Npm         []string
	Setup       []string
	Env         map[string]string `json:",omitempty"`

	Kernel          string // the name of a kernelspec in the image
	Kernelspec      *Kernelspec
	DisplayName     string
	Preload         []string // nil keeps the base's
	Template        *bool    // nil keeps the base's
	Tuning          *bool
	TracksVariables bool

	// These are as an image has them, and empty keeps the base's. User is Root or "user".
	User    string `json:",omitempty"`
	WorkDir string `json:",omitempty"`
	Start   string `json:",omitempty"`
	Ready   string `json:",omitempty"`

	Source fs.FS `json:"-"` // where Files come from
}

// File is a file or folder that is copied in before anything is installed.
type File struct {
	From string `json:"-"` // in Source
	To   string
}

// Kernelspec describes a kernel that has no kernel.json.
type Kernelspec struct {
	Argv          []string `toml:"argv" yaml:"argv"`
	Language      string   `toml:"language" yaml:"language"`
	InterruptMode string   `toml:"interrupt_mode" yaml:"interrupt_mode"`
}

var (
	namePattern     = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,63}$`)
	notInName       = regexp.MustCompile(`[^a-z0-9._-]+`)
	aptPattern      = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?([=/][A-Za-z0-9+.:~*-]+)?$`)
	packagePattern  = regexp.MustCompile(`^[^-\s\x00][^\n\x00]*$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	modulePattern   = regexp.MustCompile(`^[\pL_][\pL\pN_.]*$`)
)

// NameFrom turns a title, such as a folder's name, into an image's name.
func NameFrom(title string) string {
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(title), "-"), "._-")
	return name[:min(len(name), 64)]
}

// Validate says what no build could do.
func (d Definition) Validate() error {
	var problems []error
	if !namePattern.MatchString(d.Name) || d.Name == Debian || d.Name == DebianTesting {
		problems = append(problems, fmt.Errorf("%q can't name an image; use --name, with up to 64 of a-z, 0-9, dots, dashes and underscores", d.Name))
	}
	return errors.Join(append(problems, d.validateContent())...)
}

func (d Definition) validateContent() error {
	var problems []error
	check := func(what string, pattern *regexp.Regexp, values ...string) {
		for _, value := range values {
			if odd := configfile.OddCharacter(value); odd != "" {
				problems = append(problems, fmt.Errorf("the %s %q has %s", what, value, odd))
			} else if !pattern.MatchString(value) {
				problems = append(problems, fmt.Errorf("%q is not a valid %s", value, what))
			}
		}
	}
	check("apt package", aptPattern, d.Apt...)
	check("conda package", packagePattern, d.Conda...)
	check("conda channel", packagePattern, d.Channels...)
	check("npm package", packagePattern, d.Npm...)
	check("module to preload", modulePattern, d.Preload...)
	for _, line := range slices.Concat(d.Pip, d.Constraints) {
		if odd := configfile.OddCharacter(line); odd != "" && !strings.Contains(line, "/") { // a path may have any character
			problems = append(problems, fmt.Errorf("the pip package %q has %s", line, odd))
		}
	}
	for name, value := range d.Env {
		check("name of a variable", variablePattern, name)
		if strings.ContainsRune(value, 0) {
			problems = append(problems, fmt.Errorf("the variable %s holds a NUL character", name))
		}
	}
	for _, file := range d.Files {
		if !path.IsAbs(file.To) || path.Clean(file.To) == "/" {
			problems = append(problems, fmt.Errorf("files: %q must be an absolute path in the image", file.To))
		} else if info, err := fs.Stat(d.Source, file.From); err == nil && !info.IsDir() && strings.HasSuffix(file.To, "/") {
			problems = append(problems, fmt.Errorf("files: %q names a folder; to copy the file into it, give %q", file.To, path.Join(file.To, path.Base(file.From))))
		}
	}
	if !slices.Contains([]string{"", Root, "user"}, d.User) {
		problems = append(problems, fmt.Errorf("user is %.80q; it must be user or root", d.User))
	}
	if d.WorkDir != "" && (!path.IsAbs(d.WorkDir) || strings.ContainsRune(d.WorkDir, 0)) {
		problems = append(problems, fmt.Errorf("workdir is %.200q; it must be an absolute path in the image", d.WorkDir))
	}
	if max(len(d.Start), len(d.Ready)) > maxScriptBytes || strings.ContainsRune(d.Start+d.Ready, 0) {
		problems = append(problems, fmt.Errorf("start and ready are scripts of up to %d KiB, without a NUL character", maxScriptBytes>>10))
	}
	if k := d.Kernelspec; k != nil {
		if k.Language == "" || !slices.ContainsFunc(k.Argv, func(a string) bool { return strings.Contains(a, "{connection_file}") }) {
			problems = append(problems, errors.New("kernelspec needs a language, and an argv with {connection_file} in it"))
		}
		if !slices.Contains([]string{"", "signal", "message"}, k.InterruptMode) {
			problems = append(problems, fmt.Errorf("kernelspec: interrupt_mode is %q; it must be signal or message", k.InterruptMode))
		}
	}
	return errors.Join(problems...)
}

// Key is a hash of the definition and of its files' contents, but not of its base.
func (d Definition) Key() (string, error) {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(d); err != nil {
		return "", err
	}
	for _, file := range d.Files {
		if err := fs.WalkDir(d.Source, file.From, func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			fmt.Fprintf(hash, "%q %v ", path.Join(file.To, strings.TrimPrefix(name, file.From)), entry.Type())
			return hashEntry(hash, d.Source, name, entry)
		}); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func hashEntry(hash io.Writer, source fs.FS, name string, entry fs.DirEntry) error {
	if entry.Type() == fs.ModeSymlink {
		target, err := fs.ReadLink(source, name)
		fmt.Fprintf(hash, "%q", target)
		return err
	}
	info, err := entry.Info()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := source.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	fmt.Fprintf(hash, "%d %d ", info.Mode()&0o100, info.Size())
	_, err = io.Copy(hash, file)
	return err
}
