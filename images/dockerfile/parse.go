package dockerfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/cellblock/cellblock/internal/configfile"
	"github.com/cellblock/cellblock/internal/textfile"
)

// The bounds of a Dockerfile.
const (
	MaxBytes  = 256 << 10
	MaxSteps  = 500
	maxStages = 32
)

// harmless are the instructions that mean nothing to a session.
var harmless = []Kind{"CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME"}

var knownFlags = map[Kind][]string{
	From: {"platform"}, Run: {"mount", "network"}, Copy: {"from", "chown", "chmod", "link"}, Add: {"chown", "chmod", "link", "checksum"},
}

var stageName = regexp.MustCompile(`^[a-z][a-z0-9._-]*$`)

// Text gives a saved file as UTF-8 with plain line ends. Bytes that are not UTF-8 pass only in a comment.
func Text(saved []byte) (string, error) {
	if len(saved) > MaxBytes {
		return "", fmt.Errorf("it is over the limit of %d KiB", MaxBytes>>10)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(textfile.Decode(saved)))
	for i, line := range strings.Split(text, "\n") {
		if strings.Contains(line, "\x00") {
			return "", fmt.Errorf("line %d has a NUL character; save the file as UTF-8 text", i+1)
		}
		if !utf8.ValidString(line) && !strings.HasPrefix(strings.TrimSpace(line), "#") {
			return "", fmt.Errorf("line %d is not UTF-8 text; save the file as UTF-8", i+1)
		}
	}
	return strings.ToValidUTF8(text, "\ufffd"), nil
}

// Parse reads a Dockerfile, and refuses what no build could do.
func Parse(saved []byte) (*File, error) {
	text, err := Text(saved)
	if err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(strings.NewReader(text))
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		if strings.Contains(err.Error(), "unterminated heredoc") {
			err = fmt.Errorf("%w; its last line must have only its name, with no space before or after", err)
		}
		return nil, fmt.Errorf("line %d: %.300s", max(located.Locations[0][0].Start.Line, 1), err.Error())
	} else if err != nil {
		return nil, err
	}
	if len(parsed.AST.Children) > MaxSteps {
		return nil, fmt.Errorf("it has over %d instructions", MaxSteps)
	}
	file := &File{Escape: parsed.EscapeToken}
	for _, node := range parsed.AST.Children {
		step, err := readStep(node)
		if err == nil {
			err = file.add(step)
		}
		if err != nil {
			return nil, &Error{step, err}
		}
	}
	if len(file.Stages) == 0 {
		return nil, errors.New("it has no FROM")
	}
	return file, nil
}

func (f *File) add(step Step) error {
	switch {
	case step.Kind == From:
		stage := Stage{From: step}
		if len(step.Words) == 3 && strings.EqualFold(step.Words[1], "as") {
			if stage.Name = strings.ToLower(step.Words[2]); !stageName.MatchString(stage.Name) {
				return errors.New("a stage's name begins with a letter, and has only letters, digits, dots, dashes and underscores")
			}
		} else if len(step.Words) != 1 {
			return errors.New("write FROM IMAGE, or FROM IMAGE AS NAME; a comment needs a line of its own")
		}
		if stage.Name != "" && f.Find(stage.Name) >= 0 {
			return fmt.Errorf("an earlier stage is named %s too", stage.Name)
		}
		if f.Stages = append(f.Stages, stage); len(f.Stages) > maxStages {
			return fmt.Errorf("there are over %d stages", maxStages)
		}
	case len(f.Stages) > 0:
		last := &f.Stages[len(f.Stages)-1]
		last.Steps = append(last.Steps, step)
	case step.Kind == Arg:
		f.Args = append(f.Args, step)
	default:
		return errors.New("only ARG can come before the first FROM")
	}
	return nil
}

// Find gives the index of the stage with a name, or -1.
func (f *File) Find(name string) int {
	return slices.IndexFunc(f.Stages, func(s Stage) bool { return s.Name != "" && strings.EqualFold(s.Name, name) })
}

// Shown makes one short line of an instruction.
func Shown(text string) string {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if short := fmt.Sprintf("%.100s", text); short != text {
		return short + "…"
	}
	return text
}

func readStep(node *parser.Node) (Step, error) {
	step := Step{Kind: Kind(strings.ToUpper(node.Value)), Line: node.StartLine, Text: Shown(node.Original), IsExec: node.Attributes["json"]}
	if slices.Contains(harmless, step.Kind) {
		return step, nil
	}
	for word := node.Next; word != nil; word = word.Next {
		step.Words = append(step.Words, word.Value)
	}
	switch step.Kind {
	case From, Run, Copy, Add, Env, Arg, WorkDir, User, Shell:
	case "ONBUILD":
		return step, errors.New("ONBUILD is not supported; put its instruction in the Dockerfile that builds on this image")
	default:
		if odd := configfile.OddCharacter(node.Value); odd != "" {
			return step, fmt.Errorf("the instruction has %s", odd)
		}
		return step, fmt.Errorf("there is no instruction %.40s; to go on from the line before, end that with a backslash", step.Kind)
	}
	if err := step.readFlags(node.Flags); err != nil {
		return step, err
	}
	switch {
	case len(step.Words) == 0:
		return step, errors.New("it needs an argument")
	case step.Kind == Shell && !step.IsExec:
		return step, errors.New(`write it as in SHELL ["/bin/bash", "-c"]`)
	case step.Kind == Env:
		var pairs []string
		for triple := range slices.Chunk(step.Words, 3) { // the third is what parted them
			pairs = append(pairs, triple[0], triple[1])
		}
		step.Words = pairs
	case step.Kind == Run && len(node.Heredocs) > 0:
		step.readScript(node.Heredocs)
	case step.Kind == Copy || step.Kind == Add:
		return step, step.readSources(node.Heredocs)
	}
	return step, nil
}

func (s *Step) readFlags(flags []string) error {
	s.Flags = map[string]string{}
	for _, flag := range flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		options := strings.Split(value, ",")
		switch {
		case !slices.Contains(knownFlags[s.Kind], name):
			return fmt.Errorf("the flag --%.40s is not supported", name)
		case name == "mount" && !slices.Contains(options, "type=cache") && !slices.Contains(options, "type=tmpfs"):
			return errors.New("only mounts of the types cache and tmpfs are supported; COPY the files in instead")
		case name == "network" && value != "default":
			return errors.New("a step can't choose its network")
		case value == "" && name != "link":
			return fmt.Errorf("write --%[1]s=VALUE", name)
		}
		s.Flags[name] = value
	}
	return nil
}

func contentOf(document parser.Heredoc) string {
	if document.Chomp {
		return parser.ChompHeredocContent(document.Content)
	}
	return document.Content
}

// readScript takes a document that stands alone for the script, and leaves any other to the shell.
func (s *Step) readScript(documents []parser.Heredoc) {
	if alone, _ := parser.ParseHeredoc(strings.TrimSpace(s.Words[0])); alone != nil && len(documents) == 1 {
		if s.Words[0] = contentOf(documents[0]); strings.HasPrefix(s.Words[0], "#!") {
			s.Documents = []Document{{Name: documents[0].Name, Content: s.Words[0]}}
		}
		return
	}
	for _, document := range documents {
		s.Words[0] += "\n" + document.Content + document.Name
	}
}

func (s *Step) readSources(documents []parser.Heredoc) error {
	isDocument := func(word string) bool {
		document, _ := parser.ParseHeredoc(word)
		return document != nil && !s.IsExec
	}
	if len(s.Words) < 2 || isDocument(s.Words[len(s.Words)-1]) {
		return errors.New("it needs a source and a destination")
	}
	s.Words = slices.DeleteFunc(s.Words, isDocument)
	for _, document := range documents {
		s.Documents = append(s.Documents, Document{document.Name, contentOf(document), document.Expand})
	}
	return nil
}

// UsesContext reports whether any step reads the build's own files.
func (f *File) UsesContext() bool {
	return slices.ContainsFunc(f.Stages, func(stage Stage) bool {
		return slices.ContainsFunc(stage.Steps, func(s Step) bool {
			return (s.Kind == Copy || s.Kind == Add) && s.Flags["from"] == "" && len(s.Words) > 1
		})
	})
}
