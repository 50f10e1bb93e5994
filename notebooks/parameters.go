package notebooks

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The tags that papermill gives meaning to.
const (
	parametersTag = "parameters"
	injectedTag   = "injected-parameters"
)

const maxParameterDepth = 50

// A dialect says how a language spells JSON's values. Each format takes its parts in order.
type dialect struct {
	comment, assignment, list, object, member string
	null, yes, no                             string
	quote                                     func(string) string
	reserved                                  string
}

var (
	identifier = regexp.MustCompile(`^[\pL_][\pL\p{Nd}\p{Mn}\p{Mc}_]*$`)
	javaScript = dialect{"//", "var %s = %s;", "[%s]", "{%s}", "[%s]: %s", "null", "true", "false", quoteJSON, ""}
	dialects   = map[string]dialect{
		// Go's escapes are also Python's and R's.
		"python": {"#", "%s = %s", "[%s]", "{%s}", "%s: %s", "None", "True", "False", strconv.Quote,
			"False None True and as assert async await break class continue def del elif else except finally for from " +
				"global if import in is lambda nonlocal not or pass raise return try while with yield"},
		"r":          {"#", "`%s` <- %s", "list(%s)", "list(%s)", "%s = %s", "NULL", "TRUE", "FALSE", strconv.Quote, ""},
		"javascript": javaScript,
		"typescript": javaScript,
	}
)

func quoteJSON(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}

// Inject adds a cell that sets parameters, given as a JSON object, as papermill
// does: after the first cell tagged "parameters", else at the top, and in place
// of any cell injected earlier. Without parameters it changes nothing.
func (n *Notebook) Inject(parameters []byte, language string) error {
	if len(bytes.TrimSpace(parameters)) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(parameters))
	decoder.UseNumber()
	if opener, _ := decoder.Token(); opener != json.Delim('{') || !json.Valid(parameters) {
		return errors.New(`the parameters must be a JSON object, such as {"year": 2024}`)
	}
	if !decoder.More() {
		return nil
	}
	d, known := dialects[strings.ToLower(language)]
	if !known {
		return fmt.Errorf("parameters can be set in Python, R, JavaScript and TypeScript, not in %.40q", language)
	}
	source := d.comment + " Parameters"
	for decoder.More() {
		token, _ := decoder.Token() // the JSON is valid
		name, _ := token.(string)
		if !identifier.MatchString(name) || slices.Contains(strings.Fields(d.reserved), name) {
			return fmt.Errorf("the parameter %.80q is not a valid name for a variable", name)
		}
		value, err := d.spell(decoder, 0)
		if err != nil {
			return err
		}
		source += "\n" + fmt.Sprintf(d.assignment, name, value)
	}
	n.Cells = slices.DeleteFunc(n.Cells, func(c Cell) bool { return c.HasTag(injectedTag) })
	at := 1 + slices.IndexFunc(n.Cells, func(c Cell) bool { return c.HasTag(parametersTag) })
	n.Cells = slices.Insert(n.Cells, at, Cell{ID: injectedTag, Type: Code, Source: source, Metadata: Tagged(injectedTag)})
	return nil
}

// spell writes the decoder's next value, keeping the order of members and the digits of numbers.
func (d dialect) spell(decoder *json.Decoder, depth int) (string, error) {
	if depth > maxParameterDepth {
		return "", fmt.Errorf("a parameter is nested more than %d deep", maxParameterDepth)
	}
	token, err := decoder.Token()
	switch token := token.(type) {
	case string:
		return d.quote(token), nil
	case json.Number:
		return token.String(), nil
	case bool:
		if token {
			return d.yes, nil
		}
		return d.no, nil
	case json.Delim:
		var items []string
		for decoder.More() {
			item, err := d.spell(decoder, depth+1)
			if err != nil {
				return "", err
			}
			items = append(items, item)
		}
		if _, err = decoder.Token(); token == '[' {
			return fmt.Sprintf(d.list, strings.Join(items, ", ")), err
		}
		var members []string
		for pair := range slices.Chunk(items, 2) {
			members = append(members, fmt.Sprintf(d.member, pair[0], pair[1]))
		}
		return fmt.Sprintf(d.object, strings.Join(members, ", ")), err
	}
	return d.null, err
}
