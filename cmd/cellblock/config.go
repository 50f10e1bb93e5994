package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// load completes the settings from the environment and the config file, where
// no flag was given.
func (s *settings) load(flags *pflag.FlagSet) error {
	if err := applyEnvironment(flags); err != nil {
		return err
	}
	if s.Config != "" {
		var restore []func()
		flags.Visit(func(flag *pflag.Flag) { restore = append(restore, restorer(flag)) })
		if err := s.readFile(s.Config); err != nil {
			return err
		}
		for _, undo := range restore {
			undo()
		}
	}
	if s.OnStop == "" && s.inCluster() {
		s.OnStop = "drain"
	}
	s.OnStop, s.Platform = strings.ToLower(cmp.Or(s.OnStop, "hibernate")), strings.ToLower(s.Platform)
	var err error
	s.DataDir, err = filepath.Abs(expandHome(s.DataDir))
	return err
}

func applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "CELLBLOCK_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		// An env file saved on Windows leaves a carriage return on each value.
		if value := strings.TrimSpace(os.Getenv(name)); value != "" && !flag.Changed {
			if setErr := flags.Set(flag.Name, value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, setErr))
			}
		}
	})
	return err
}

// restorer returns a function that gives a flag its present value again.
func restorer(flag *pflag.Flag) func() {
	switch given := flag.Value.(type) {
	case pflag.SliceValue:
		values := slices.Clone(given.GetSlice())
		return func() { _ = given.Replace(values) }
	case *list:
		values := slices.Clone(*given.values)
		return func() { *given.values = values }
	}
	value := flag.Value.String()
	return func() { _ = flag.Value.Set(value) } // it was accepted before
}

func (s *settings) readFile(path string) error {
	raw, err := os.ReadFile(expandHome(path))
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	return s.decode(path, raw)
}

func (s *settings) decode(path string, raw []byte) error {
	// Windows editors add a byte order mark, or save as UTF-16.
	text, err := io.ReadAll(transform.NewReader(bytes.NewReader(raw), unicode.BOMOverride(transform.Nop)))
	if err == nil {
		err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(s)
	}
	if err == nil {
		err = s.inheritProfiles(text)
	}
	var unknown *toml.StrictMissingError
	var faulty *toml.DecodeError
	switch {
	case errors.As(err, &unknown):
		line, _ := unknown.Errors[0].Position()
		key := unknown.Errors[0].Key()
		return fmt.Errorf("%s:%d: unknown key %q%s", path, line, strings.Join(key, "."), suggestKey(reflect.TypeFor[settings](), key))
	case errors.As(err, &faulty):
		line, _ := faulty.Position()
		return fmt.Errorf("%s:%d: %s", path, line, strings.TrimPrefix(faulty.Error(), "toml: "))
	case err != nil:
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// suggestKey follows a key down the settings, and names the nearest to the part
// of it that doesn't exist.
func suggestKey(table reflect.Type, key []string) string {
	switch {
	case len(key) == 0:
		return ""
	case table.Kind() == reflect.Map:
		return suggestKey(table.Elem(), key[1:])
	case table.Kind() == reflect.Slice || table.Kind() == reflect.Pointer:
		return suggestKey(table.Elem(), key)
	case table.Kind() != reflect.Struct:
		return ""
	}
	suggestion, best := "", 3
	for _, field := range reflect.VisibleFields(table) {
		known, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		typed := strings.ToLower(key[0][:min(len(key[0]), 64)])
		distance := editDistance(typed, known)
		if strings.HasPrefix(typed, known+"_") {
			distance = min(distance, 2) // as in memory_bytes, the API's spelling
		}
		switch {
		case known == "" || known == "-":
		case distance == 0:
			return suggestKey(field.Type, key[1:])
		case distance < best:
			suggestion, best = fmt.Sprintf("; did you mean %q?", known), distance
		}
	}
	return suggestion
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

func expandHome(path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}

// A list is a repeatable flag whose values are split at spaces, and at commas
// unless a port follows, as in "db.example:5432,5433".
type list struct{ values *[]string }

var portRange = regexp.MustCompile(`^\d+(-\d+)?$`)

func (l *list) Set(text string) error {
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		if last := len(*l.values) - 1; last >= 0 && portRange.MatchString(word) {
			(*l.values)[last] += "," + word
		} else {
			*l.values = append(*l.values, word)
		}
	}
	return nil
}

func (l *list) String() string {
	if l.values == nil {
		return ""
	}
	return strings.Join(*l.values, " ")
}

func (l *list) Type() string { return "list" }
