package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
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
	if list, isList := flag.Value.(pflag.SliceValue); isList {
		values := append([]string{}, list.GetSlice()...)
		return func() { _ = list.Replace(values) }
	}
	value := flag.Value.String()
	return func() { _ = flag.Value.Set(value) } // it was accepted before
}

func (s *settings) readFile(path string) error {
	raw, err := os.ReadFile(expandHome(path))
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	// Windows editors add a byte order mark, or save as UTF-16.
	text, err := io.ReadAll(transform.NewReader(bytes.NewReader(raw), unicode.BOMOverride(transform.Nop)))
	if err == nil {
		err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(s)
	}
	var unknown *toml.StrictMissingError
	var faulty *toml.DecodeError
	switch {
	case errors.As(err, &unknown):
		line, _ := unknown.Errors[0].Position()
		key := strings.Join(unknown.Errors[0].Key(), ".")
		return fmt.Errorf("%s:%d: unknown key %q%s", path, line, key, suggestKey(key))
	case errors.As(err, &faulty):
		line, _ := faulty.Position()
		return fmt.Errorf("%s:%d: %s", path, line, strings.TrimPrefix(faulty.Error(), "toml: "))
	case err != nil:
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func suggestKey(key string) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(settings).bind(flags)
	suggestion, best := "", 3
	flags.VisitAll(func(flag *pflag.Flag) {
		known := strings.ReplaceAll(flag.Name, "-", "_")
		if distance := editDistance(strings.ToLower(key), known); distance < best && known != "config" {
			suggestion, best = fmt.Sprintf("; did you mean %q?", known), distance
		}
	})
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
