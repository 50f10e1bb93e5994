package stages

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/internal/configfile"
)

// maxVariableBytes bounds all of a stage's variables, and what one step takes from them.
const maxVariableBytes = 256 << 10

// replacingAll is the one form whose result can be the square of its inputs.
var replacingAll = regexp.MustCompile(`\$\{[^}/:+?#%-]*//`)

var errVariablesTooLarge = fmt.Errorf("the variables are over the limit of %d KiB", maxVariableBytes>>10)

// variables are a stage's, of which ENV's hide ARG's.
func (s *Stage) variables() map[string]string {
	all := maps.Collect(maps.All(s.args))
	maps.Copy(all, s.Env)
	return all
}

// A lookUp gives variables to BuildKit's lexer, until it has given too much.
type lookUp struct {
	values map[string]string
	given  int
}

func (l *lookUp) Keys() []string { return slices.Collect(maps.Keys(l.values)) }

func (l *lookUp) Get(name string) (string, bool) {
	value, isSet := l.values[name]
	if l.given += len(value); l.given > maxVariableBytes {
		return "", isSet
	}
	return value, isSet
}

// expand replaces variables and removes quotes.
func (b *Build) expand(s *Stage, words ...string) ([]string, error) {
	return expandWith(shell.NewLex(b.File.Escape), s, words)
}

func expandWith(lexer *shell.Lex, s *Stage, words []string) (expanded []string, err error) {
	values := &lookUp{values: s.variables()}
	for _, word := range words {
		if replacingAll.MatchString(word) {
			return nil, errors.New("${NAME//OLD/NEW} is supported only in RUN, by a shell that has it")
		}
		if word, _, err = lexer.ProcessWord(word, values); err != nil {
			return nil, fmt.Errorf("%.300s", err.Error())
		}
		expanded = append(expanded, word)
	}
	if values.given > maxVariableBytes {
		return nil, errVariablesTooLarge
	}
	return expanded, nil
}

func (s *Stage) set(in map[string]string, name, value string) error {
	if odd := configfile.OddCharacter(name); odd != "" {
		return fmt.Errorf("the name %.80q has %s", name, odd)
	}
	if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
		return fmt.Errorf("%.80q can't name a variable, or its value has a NUL", name)
	}
	in[name] = value
	size := 0
	for _, values := range []map[string]string{s.args, s.Env} {
		for name, value := range values {
			size += len(name) + len(value) + 64 // which bounds their number too
		}
	}
	if size > maxVariableBytes {
		return errVariablesTooLarge
	}
	return nil
}

// setEnv expands all of its values before it sets any.
func (b *Build) setEnv(step dockerfile.Step, s *Stage) error {
	words, err := b.expand(s, step.Words...)
	for pair := range slices.Chunk(words, 2) {
		if err == nil {
			err = s.set(s.Env, pair[0], pair[1])
		}
	}
	return err
}

// declare takes each value from the caller, else from its default, else from an ARG before the first FROM.
func (b *Build) declare(step dockerfile.Step, s *Stage) error {
	for _, word := range step.Words {
		name, fallback, hasDefault := strings.Cut(word, "=")
		value, isSet := b.Args[name]
		if b.usedArgs[name] = true; !isSet && hasDefault {
			expanded, err := b.expand(s, fallback)
			if err != nil {
				return err
			}
			value, isSet = expanded[0], true
		} else if !isSet {
			value, isSet = b.globals[name]
		}
		if isSet {
			if err := s.set(s.args, name, value); err != nil {
				return err
			}
		}
	}
	return nil
}
