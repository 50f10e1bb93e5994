package configfile

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const tomlFormat format = "toml"

// DecodeTOML refuses keys that into lacks. Its error is one or more Faults.
func DecodeTOML(text string, into any) error {
	err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(into)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var faults []error
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			faults = append(faults, &Fault{line, tomlFormat.unknownKey(reflect.TypeOf(into), e.Key())})
		}
		return errors.Join(faults...)
	}
	if err == nil {
		return nil
	}
	var document map[string]any
	if malformed := toml.Unmarshal([]byte(text), &document); malformed != nil {
		return syntaxFault(text, malformed)
	}
	faulty, hasPlace := errors.AsType[*toml.DecodeError](err)
	if !hasPlace {
		if message := tomlMismatch(reflect.TypeOf(into), document, nil, nil, false); message != "" {
			return errors.New(message)
		}
		return err
	}
	line, _ := faulty.Position()
	if message := tomlMismatch(reflect.TypeOf(into), document, nil, faulty.Key(), false); message != "" {
		return &Fault{line, message}
	}
	return &Fault{line, strings.TrimPrefix(err.Error(), "toml: ")}
}

// syntaxFault leaves an odd character to WithHint, since the parser names only its first byte.
func syntaxFault(text string, err error) error {
	faulty, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	number, column := faulty.Position()
	if line := lineOf(text, number); column >= 1 && column <= len(line) && line[column-1] >= 0x80 {
		return &Fault{number, fmt.Sprintf("%q can't stand here", []rune(line[column-1:])[0])}
	}
	return &Fault{number, strings.TrimPrefix(err.Error(), "toml: ")}
}

// tomlMismatch describes the first value that its type can't take, among those at or beneath within.
func tomlMismatch(t reflect.Type, value any, key, within []string, isItem bool) string {
	if t == nil {
		return ""
	}
	t = plain(t)
	parser, isParsed := reflect.New(t).Interface().(encoding.TextUnmarshaler)
	fits, got := false, "a date or time"
	switch value := value.(type) {
	case map[string]any:
		if fits, got = t.Kind() == reflect.Struct || t.Kind() == reflect.Map, "a table"; !fits {
			break
		}
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if len(key) < len(within) && name != within[len(key)] {
				continue
			}
			if message := tomlMismatch(tomlFormat.member(t, name), value[name], append(slices.Clip(key), name), within, false); message != "" {
				return message
			}
		}
	case []any:
		fits, got = t.Kind() == reflect.Slice, "a list"
		for i := 0; fits && i < len(value); i++ {
			if message := tomlMismatch(t.Elem(), value[i], key, within, true); message != "" {
				return message
			}
		}
	case string:
		if fits, got = isParsed || t.Kind() == reflect.String, "a string"; isParsed {
			if err := parser.UnmarshalText([]byte(value)); err != nil {
				return fmt.Sprintf("%v, for the key %.200q", err, strings.Join(key, "."))
			}
		}
	case bool:
		fits, got = t.Kind() == reflect.Bool, fmt.Sprint(value)
	case int64:
		fits, got = reflect.Zero(t).CanInt() || reflect.Zero(t).CanFloat(), fmt.Sprint("the number ", value)
	case float64:
		fits, got = reflect.Zero(t).CanFloat(), fmt.Sprint("the number ", value)
	}
	if fits || t.Kind() == reflect.Interface {
		return ""
	}
	return wrongKind(key, isItem, t, got)
}
