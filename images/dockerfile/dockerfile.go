// Package dockerfile reads a Dockerfile into steps, and packs the folder that it copies from. It is the
// server's own, not a public API.
package dockerfile

import (
	"fmt"
	"path"
	"strings"
)

// A Kind is an instruction.
type Kind string

// The kinds that do something. Any other is accepted, and changes nothing.
const (
	From    Kind = "FROM"
	Run     Kind = "RUN"
	Copy    Kind = "COPY"
	Add     Kind = "ADD"
	Env     Kind = "ENV"
	Arg     Kind = "ARG"
	WorkDir Kind = "WORKDIR"
	User    Kind = "USER"
	Shell   Kind = "SHELL"
)

// A File is a Dockerfile whose words have yet to be expanded.
type File struct {
	Escape rune
	// Args are those before the first stage.
	Args   []Step
	Stages []Stage
}

// A Stage is a FROM and the steps after it.
type Stage struct {
	Name  string
	From  Step
	Steps []Step
	// User and WorkDir hold where the base has none. No text sets them.
	User, WorkDir string
}

// A Step is one instruction.
type Step struct {
	Kind Kind
	// Line is where it stands, or 0 in a file that was not read from text. Text is how to show it.
	Line int
	Text string
	// Words are names and values in turn for ENV, NAME or NAME=VALUE for ARG, the sources and then the
	// destination for COPY and ADD, and for RUN one script unless IsExec.
	Words  []string
	IsExec bool
	Flags  map[string]string
	// Documents are the files that a COPY spells out. For RUN, one is a program to run in place of Words.
	Documents []Document

	// No text sets the rest.

	// Label names the step to whoever has no lines.
	Label string
	// As is who runs a RUN in place of the current user, and NoCache runs it even if it is cached.
	As      string
	NoCache bool
	// Context names the files that a COPY reads, and IsUsers gives the copies to the current user.
	Context string
	IsUsers bool
	// Matched is the folder of the context that holds just what the source, if that is a pattern, stands for.
	Matched string
}

// A Document is a here-document.
type Document struct {
	Name, Content string
	Expands       bool
}

// An Error is the failure of one step.
type Error struct {
	Step Step
	Err  error
}

func (e *Error) Error() string {
	if e.Step.Line == 0 {
		return fmt.Sprintf("%s: %v", e.Step.Text, e.Err)
	}
	return fmt.Sprintf("line %d: %s: %v", e.Step.Line, e.Step.Text, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Literal gives a word that expands to the text, in a File whose Escape is a backslash.
func Literal(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`).Replace(text) + `"`
}

// Title reports whether a file is named like a Dockerfile, and gives what else its name has, such as
// "web" of web.Dockerfile or Dockerfile.web.
func Title(file string) (title string, isDockerfile bool) {
	name := strings.ToLower(path.Base(file))
	for _, word := range []string{"dockerfile", "containerfile"} {
		if rest, found := strings.CutSuffix(name, word); found {
			return strings.Trim(rest, "._-"), true
		}
		if rest, found := strings.CutPrefix(name, word); found {
			return strings.Trim(strings.TrimSuffix(rest, ".txt"), "._-"), true
		}
	}
	return "", false
}
