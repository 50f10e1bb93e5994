package configfile

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const yamlFormat format = "yaml"

var nodeType = reflect.TypeFor[yaml.Node]()

// DecodeYAML reads one document, and refuses keys that into lacks.
func DecodeYAML(text string, into any) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	err := decoder.Decode(into)
	if mismatch, ok := errors.AsType[*yaml.TypeError](err); ok {
		var document yaml.Node
		_ = yaml.Unmarshal([]byte(text), &document) // it has just been parsed
		walk := yamlWalk{root: reflect.TypeOf(into), seen: map[*yaml.Node]bool{}}
		if walk.visit(walk.root, document.Content[0], nil, false); len(walk.faults) > 0 {
			return errors.Join(walk.faults...)
		}
		return errors.New(strings.Join(mismatch.Errors, "\n")) // such as a key that is given twice
	}
	if errors.Is(err, io.EOF) {
		return errors.New("it is empty")
	}
	if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
	}
	var more any
	if err := decoder.Decode(&more); more != nil || (err != nil && !errors.Is(err, io.EOF)) {
		return errors.New("it has more than one YAML document")
	}
	return nil
}

// A yamlWalk finds the keys that the decoder's errors leave out.
type yamlWalk struct {
	root   reflect.Type
	seen   map[*yaml.Node]bool // the aliases that were followed, which can form a ring
	faults []error
}

func (w *yamlWalk) visit(t reflect.Type, node *yaml.Node, key []string, isItem bool) {
	switch t = plain(t); {
	case t == nodeType || t.Kind() == reflect.Interface || w.seen[node]:
	case node.Kind == yaml.AliasNode:
		w.seen[node] = true
		w.visit(t, node.Alias, key, isItem)
	case node.Kind == yaml.MappingNode && (t.Kind() == reflect.Struct || t.Kind() == reflect.Map):
		for pair := range slices.Chunk(node.Content, 2) {
			inner := append(slices.Clip(key), pair[0].Value)
			switch member := yamlFormat.member(t, pair[0].Value); {
			case pair[0].Tag == "!!merge":
				w.visit(t, pair[1], key, isItem)
			case pair[0].Kind != yaml.ScalarNode:
				w.faults = append(w.faults, &Fault{pair[0].Line, "a key must be a string"})
			case member == nil || (t.Kind() == reflect.Struct && pair[0].Value != strings.ToLower(pair[0].Value)):
				w.faults = append(w.faults, &Fault{pair[0].Line, yamlFormat.unknownKey(w.root, inner)})
			default:
				w.visit(member, pair[1], inner, false)
			}
		}
	case node.Kind == yaml.SequenceNode && t.Kind() == reflect.Slice:
		for _, item := range node.Content {
			w.visit(t.Elem(), item, key, true)
		}
	case node.Decode(reflect.New(t).Interface()) != nil:
		got, isWhole := map[yaml.Kind]string{yaml.MappingNode: "a table", yaml.SequenceNode: "a list"}[node.Kind]
		if !isWhole {
			got = fmt.Sprintf("%.40q", node.Value)
		}
		w.faults = append(w.faults, &Fault{node.Line, wrongKind(key, isItem, t, got)})
	}
}
