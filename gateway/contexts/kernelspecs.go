package contexts

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
)

const maxKernelspecs = 32

// ErrNoKernel is the kind of refusal for a language or kernelspec that a session lacks.
var ErrNoKernel = kernels.Refuse(kernels.ErrInvalid, "no such kernel")

var aliases = map[string]string{"py": "python", "js": "javascript", "node": "javascript", "ts": "typescript", "sh": "bash", "shell": "bash"}

// canonical gives the one name of a language.
func canonical(language string) string {
	language = strings.ToLower(strings.TrimSpace(language))
	return cmp.Or(aliases[language], language)
}

// A kernelspec is a kernel that a context can run.
type kernelspec struct {
	name string
	images.Kernelspec
	// isMain marks that of the session's own kernel, which stands in for a default context.
	isMain bool
}

func (s kernelspec) language() string { return canonical(s.Language) }

func (s kernelspec) contextIn(dir string) *link.ContextSpec {
	var metadata struct {
		Cellblock bool `json:"cellblock"`
	}
	_ = json.Unmarshal(s.Metadata, &metadata) // most have none
	// ipykernel starts through the launcher, as a session's own kernel does.
	argv := images.Image{Kernel: s.Kernelspec, Extension: true}.Command()
	isOurs := metadata.Cellblock || !slices.Equal(argv, s.Argv)
	return &link.ContextSpec{
		ContextKind: link.ContextKind{Kernelspec: s.name, Language: s.language(), Dir: dir, IsOurs: isOurs},
		Argv:        argv, Env: s.Env, TCP: !isOurs, InterruptsByMessage: s.InterruptMode == "message",
	}
}

// A catalogue is a sandbox's kernelspecs, with the session's own first.
type catalogue []kernelspec

// ownName is the name of an image's kernelspec. A definition can describe one that has no folder.
func ownName(image images.Image) string { return cmp.Or(image.KernelspecName, client.MainContext) }

func catalogueOf(image images.Image, found []link.Kernelspec) (all catalogue) {
	if image.HasKernel() {
		image.Kernel.Env = nil // the session's environment has it, beneath the caller's own
		all = append(all, kernelspec{ownName(image), image.Kernel, true})
	}
	for _, file := range found[:min(len(found), maxKernelspecs)] {
		spec := kernelspec{name: file.Name}
		_, isTaken := all.named(spec.name)
		if isTaken || checkID(spec.name) != nil || spec.name == client.MainContext || json.Unmarshal(file.Content, &spec.Kernelspec) != nil || len(spec.Argv) == 0 {
			continue
		}
		for i, arg := range spec.Argv {
			spec.Argv[i] = strings.ReplaceAll(arg, "{resource_dir}", file.Folder)
		}
		spec.Language = cmp.Or(spec.Language, spec.name)
		all = append(all, spec)
	}
	return all
}

func (c catalogue) find(matches func(kernelspec) bool) (kernelspec, bool) {
	if at := slices.IndexFunc(c, matches); at >= 0 {
		return c[at], true
	}
	return kernelspec{}, false
}

func (c catalogue) named(name string) (kernelspec, bool) {
	return c.find(func(s kernelspec) bool { return s.name == name })
}

// choose finds a kernelspec by its name, or else by a language, for which a name will do too.
// With neither it is the session's own.
func (c catalogue) choose(language, name string) (kernelspec, error) {
	language, name = canonical(language), strings.ToLower(name)
	named := func(s kernelspec) bool { return s.name == cmp.Or(name, language) }
	tests, wanted := []func(kernelspec) bool{named}, fmt.Sprintf("no kernelspec named %.40q", name)
	switch {
	case language != "":
		tests, wanted = []func(kernelspec) bool{
			func(s kernelspec) bool { return s.isMain && s.language() == language },
			named,
			func(s kernelspec) bool { return s.language() == language },
			func(s kernelspec) bool { return s.language() == "typescript" && language == "javascript" },
		}, fmt.Sprintf("no kernel for %.40q", language)
	case name == "":
		tests, wanted = []func(kernelspec) bool{func(s kernelspec) bool { return s.isMain }}, "no kernel of its own, so name a language"
	}
	for _, matches := range tests {
		if spec, found := c.find(matches); found {
			return spec, nil
		}
	}
	return kernelspec{}, kernels.Refuse(ErrNoKernel, "the session has %s; %s", wanted, c.offer())
}

func (c catalogue) offer() string {
	if len(c) == 0 {
		return "its image has no Jupyter kernels, so run a command, or use another image"
	}
	names := make([]string, len(c))
	for i, spec := range c {
		if names[i] = fmt.Sprintf("%.40s", spec.language()); spec.name != spec.language() {
			names[i] += fmt.Sprintf(" (kernelspec %.40s)", spec.name)
		}
	}
	return fmt.Sprintf("it has %s. For another, use an image that has its Jupyter kernel", strings.Join(names, ", "))
}
