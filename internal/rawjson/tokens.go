package rawjson

import "encoding/json/jsontext"

// MapStrings copies one value without spaces, and with each string, still in its quotes,
// as change gives it. Nesting past maxDepth gives ErrTooDeep.
func MapStrings(data []byte, maxDepth int, change func(text jsontext.Value, isName bool) jsontext.Value) (jsontext.Value, error) {
	out, isTooDeep := make([]byte, 0, len(data)), false
	err := eachToken(data, func(t token) {
		if isTooDeep = isTooDeep || t.level > maxDepth; isTooDeep {
			return
		}
		if t.text[0] == '"' {
			t.text = change(t.text, t.isName)
		}
		out = append(append(out, t.separator...), t.text...)
	})
	if isTooDeep {
		return nil, ErrTooDeep
	} else if err != nil {
		return nil, err
	}
	return out, nil
}

type token struct {
	separator string // before it
	text      []byte
	// level is the depth of the list or object that it is in, or that it closes.
	level int
	// indent is that of its line, or -1 if it never begins one.
	indent int
	isName bool
}

func eachToken(data []byte, visit func(token)) error {
	decoder := newDecoder(data)
	for {
		start, level := decoder.InputOffset(), decoder.StackDepth()
		within, before := decoder.StackIndex(level)
		read, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		t := token{text: data[start:decoder.InputOffset()], level: level, indent: level, isName: within == '{' && before%2 == 0 && read.Kind() == '"'}
		for t.text[0] <= ' ' || t.text[0] == ',' || t.text[0] == ':' {
			t.text = t.text[1:]
		}
		switch closes := isCloser(read.Kind()); {
		case level == 0 || (closes && before == 0):
			t.indent = -1
		case closes:
			t.indent--
		case within == '{' && before%2 == 1:
			t.separator, t.indent = ":", -1
		case before > 0:
			t.separator = ","
		}
		if visit(t); decoder.StackDepth() == 0 {
			return nil
		}
	}
}
