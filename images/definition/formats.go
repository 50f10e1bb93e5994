package definition

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cellblock/cellblock/internal/configfile"
)

// ownFile is Cellblock's format.
type ownFile struct {
	Name            string            `toml:"name" yaml:"name"`
	Base            string            `toml:"base" yaml:"base"`
	Files           map[string]string `toml:"files" yaml:"files"`
	Apt             []string          `toml:"apt" yaml:"apt"`
	Channels        []string          `toml:"channels" yaml:"channels"`
	Conda           []string          `toml:"conda" yaml:"conda"`
	Pip             []string          `toml:"pip" yaml:"pip"`
	Npm             []string          `toml:"npm" yaml:"npm"`
	Setup           any               `toml:"setup" yaml:"setup"`
	Env             map[string]string `toml:"env" yaml:"env"`
	Kernel          string            `toml:"kernel" yaml:"kernel"`
	Kernelspec      *Kernelspec       `toml:"kernelspec" yaml:"kernelspec"`
	DisplayName     string            `toml:"display_name" yaml:"display_name"`
	Preload         []string          `toml:"preload" yaml:"preload"`
	Template        *bool             `toml:"template" yaml:"template"`
	Tuning          *bool             `toml:"tuning" yaml:"tuning"`
	TracksVariables bool              `toml:"tracks_variables" yaml:"tracks_variables"`
	User            string            `toml:"user" yaml:"user"`
	WorkDir         string            `toml:"workdir" yaml:"workdir"`
	Start           string            `toml:"start" yaml:"start"`
	Ready           string            `toml:"ready" yaml:"ready"`
}

// condaFile is conda's environment.yml.
type condaFile struct {
	Name         string            `yaml:"name"`
	Channels     []string          `yaml:"channels"`
	Dependencies []yaml.Node       `yaml:"dependencies"`
	Variables    map[string]string `yaml:"variables"`
	// These say where an export was made, or is meant for.
	Prefix    string   `yaml:"prefix"`
	Platforms []string `yaml:"platforms"`
}

func (r *reader) readTOML(text, dir string) error {
	text, err := configfile.ValidTOML(text)
	if err != nil {
		return err
	}
	var file ownFile
	if err := configfile.DecodeTOML(text, &file); err != nil {
		return err
	}
	return r.take(file, dir)
}

func (r *reader) readYAML(text, dir string) error {
	text, err := configfile.ValidYAML(text)
	if err != nil {
		return err
	}
	var keys map[string]yaml.Node
	_ = yaml.Unmarshal([]byte(text), &keys) // a fault shows below
	if _, isConda := keys["dependencies"]; isConda {
		return r.readConda(text, dir)
	}
	var file ownFile
	if err := configfile.DecodeYAML(text, &file); err != nil {
		return err
	}
	return r.take(file, dir)
}

func (r *reader) readConda(text, dir string) error {
	var conda condaFile
	if err := configfile.DecodeYAML(text, &conda); err != nil {
		return err
	}
	file := ownFile{Name: NameFrom(conda.Name), Channels: conda.Channels, Env: conda.Variables}
	for _, item := range conda.Dependencies {
		var nested map[string][]string
		switch {
		case item.Kind == yaml.ScalarNode:
			file.Conda = append(file.Conda, item.Value)
		case item.Decode(&nested) == nil && slices.Equal(slices.Collect(maps.Keys(nested)), []string{"pip"}):
			file.Pip = append(file.Pip, nested["pip"]...)
		default:
			return fmt.Errorf("line %d: a dependency is a package, or pip: with a list of packages", item.Line)
		}
	}
	if len(file.Pip) > 0 {
		file.Conda = append(file.Conda, "pip") // as conda does
	}
	if len(file.Conda) == 0 {
		return errors.New("it lists no package")
	}
	return r.take(file, dir)
}

func (r *reader) take(file ownFile, dir string) (err error) {
	r.Name, r.Base = strings.ToLower(strings.TrimSpace(file.Name)), strings.TrimSpace(file.Base)
	for _, form := range []string{LayoutBase, ArchiveBase} {
		if local, ok := strings.CutPrefix(r.Base, form); ok {
			r.Base = form + "/" + locate(dir, local)
		}
	}
	r.Apt, r.Conda, r.Npm = tidy(file.Apt), tidy(file.Conda), tidy(file.Npm)
	if len(r.Conda) > 0 {
		r.Channels = slices.DeleteFunc(tidy(file.Channels), func(c string) bool { return c == "nodefaults" })
		if len(r.Channels) == 0 {
			r.Channels = []string{"conda-forge"}
		}
	}
	r.Env, r.Kernel, r.Kernelspec, r.DisplayName = file.Env, file.Kernel, file.Kernelspec, file.DisplayName
	r.Preload, r.Template, r.Tuning, r.TracksVariables = file.Preload, file.Template, file.Tuning, file.TracksVariables
	r.User, r.WorkDir = strings.TrimSpace(file.User), strings.TrimSpace(file.WorkDir)
	r.Start, r.Ready = strings.TrimSpace(file.Start), strings.TrimSpace(file.Ready)
	if r.Setup, err = commands(file.Setup); err != nil {
		return err
	}
	for _, to := range slices.Sorted(maps.Keys(file.Files)) {
		if err := r.addFile(locate(dir, file.Files[to]), to); err != nil {
			return fmt.Errorf("files: %w", err)
		}
	}
	for _, line := range file.Pip {
		if err := r.readRequirement(line, dir, &r.Pip); err != nil {
			return fmt.Errorf("pip: %w", err)
		}
	}
	return nil
}

// tidy evens out white space, and drops blanks and repeats.
func tidy(items []string) []string {
	var tidied []string
	seen := map[string]bool{"": true}
	for _, item := range items {
		if item = strings.Join(strings.Fields(item), " "); !seen[item] {
			tidied, seen[item] = append(tidied, item), true
		}
	}
	return tidied
}

// commands takes one script or a list of them.
func commands(value any) ([]string, error) {
	items, isList := value.([]any)
	if !isList && value != nil {
		items = []any{value}
	}
	var scripts []string
	for i, item := range items {
		script, ok := item.(string)
		if !ok || strings.ContainsRune(script, 0) {
			return nil, fmt.Errorf("setup: command %d is not text; put it in quotes", i+1)
		}
		scripts = append(scripts, strings.TrimSpace(script))
	}
	return scripts, nil
}
