// Package configfile reads the TOML and YAML that people write, and words their
// mistakes in the file's own terms. It is the server's own package, with no promise
// of stability.
package configfile

import (
	"fmt"
	"reflect"
	"strings"
)

// A Fault is a mistake on one line of a file.
type Fault struct {
	Line    int
	Message string
}

func (f *Fault) Error() string { return fmt.Sprintf("line %d: %s", f.Line, f.Message) }

// A format is the struct tag that names a file's keys.
type format string

func plain(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func (f format) keyOf(field reflect.StructField) string {
	if key, _, _ := strings.Cut(field.Tag.Get(string(f)), ","); key != "-" {
		return key
	}
	return ""
}

// member is the type of a table's key, or nil. In a list it is that of the items' key.
func (f format) member(table reflect.Type, key string) reflect.Type {
	switch table = plain(table); table.Kind() {
	case reflect.Map:
		return table.Elem()
	case reflect.Slice:
		return f.member(table.Elem(), key)
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(table) {
			if key != "" && strings.EqualFold(f.keyOf(field), key) {
				return field.Type
			}
		}
	}
	return nil
}

// kindOf says what a value of a type is to someone who writes it.
func kindOf(t reflect.Type) string {
	t = plain(t)
	if value, isNamed := reflect.New(t).Interface().(interface{ Kind() string }); isNamed {
		return value.Kind()
	}
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case zero.CanInt() || zero.CanUint():
		return "a whole number"
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.String:
		return "a list of strings"
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct && t.Elem() != nodeType:
		return "a list of tables"
	case t.Kind() == reflect.Slice:
		return "a list"
	case t.Kind() == reflect.Map && t.Elem().Kind() == reflect.String:
		return "a table of strings"
	}
	return "a table"
}

// wrongKind takes the key that holds a value, or that holds the list which it is in.
func wrongKind(key []string, isItem bool, want reflect.Type, got string) string {
	subject := fmt.Sprintf("%.200q", strings.Join(key, "."))
	if len(key) == 0 {
		subject = "the file"
	} else if isItem {
		subject = "each item of " + subject
	}
	return fmt.Sprintf("%s must be %s, not %s", subject, kindOf(want), got)
}

// unknownKey also names the known key that is nearest to the part that doesn't exist.
func (f format) unknownKey(table reflect.Type, key []string) string {
	message, rest := fmt.Sprintf("unknown key %.200q", strings.Join(key, ".")), key
	for ; len(rest) > 1 && f.member(table, rest[0]) != nil; rest = rest[1:] {
		table = f.member(table, rest[0])
	}
	if table = plain(table); table.Kind() == reflect.Slice {
		table = plain(table.Elem())
	}
	if table.Kind() != reflect.Struct || len(rest) == 0 {
		return message
	}
	suggestion, best := "", 3
	typed := strings.ToLower(rest[0][:min(len(rest[0]), 64)])
	for _, field := range reflect.VisibleFields(table) {
		known := f.keyOf(field)
		distance := editDistance(typed, known)
		if strings.HasPrefix(typed, known+"_") {
			distance = min(distance, 2) // as in memory_bytes, the API's spelling
		}
		if known != "" && distance < best {
			suggestion, best = fmt.Sprintf("; did you mean %q?", known), distance
		}
	}
	return message + suggestion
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
