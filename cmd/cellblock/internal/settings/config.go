package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/cellblock/cellblock/internal/configfile"
	"github.com/cellblock/cellblock/internal/textfile"
)

// Load completes the settings from the environment and the config file, where
// no flag was given.
func (s *Settings) Load(flags *pflag.FlagSet) error {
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
	if s.OnStop == "" && s.InCluster() {
		s.OnStop = "drain"
	}
	s.OnStop, s.Platform = strings.ToLower(cmp.Or(s.OnStop, "hibernate")), strings.ToLower(s.Platform)
	var err error
	s.DataDir, err = filepath.Abs(ExpandHome(s.DataDir))
	return err
}

func applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "CELLBLOCK_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		// An env file saved on Windows leaves a carriage return on each value.
		if value := strings.TrimSpace(os.Getenv(name)); value != "" && !flag.Changed {
			if setErr := flags.Set(flag.Name, value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, ExplainFlag(setErr)))
			}
		}
	})
	return err
}

// ExplainFlag names an odd character in a flag's refused value.
func ExplainFlag(err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if odd := configfile.OddCharacter(invalid.GetValue()); odd != "" {
			return fmt.Errorf("%w (it has %s)", err, odd)
		}
	}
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

func (s *Settings) readFile(path string) error {
	raw, err := os.ReadFile(ExpandHome(path))
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	return s.decode(path, raw)
}

func (s *Settings) decode(path string, raw []byte) error {
	text, err := configfile.ValidTOML(string(textfile.Decode(raw)))
	if s.fileText = text; err == nil {
		err = configfile.DecodeTOML(text, s)
	}
	if err == nil {
		err = s.inheritProfiles([]byte(text))
	}
	if fault, ok := errors.AsType[*configfile.Fault](err); ok {
		_, message, _ := strings.Cut(configfile.WithHint(fault, s.fileText).Error(), ": ")
		return fmt.Errorf("%s:%d: %s", path, fault.Line, message)
	} else if err != nil {
		return fmt.Errorf("%s: %w", path, configfile.WithHint(err, s.fileText))
	}
	return nil
}

// List is a repeatable flag whose values are split at spaces, and at commas
// unless a port follows, as in "db.example:5432,5433".
func List(values *[]string) pflag.Value { return &list{values} }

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
