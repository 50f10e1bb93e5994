package widgets

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/html"

	"github.com/cellblock/cellblock/internal/rawjson"
)

const (
	barWidth = 10
	// maxListed bounds the options, and the chosen ones, that a control's text has.
	maxListed = 100
)

// described are the attributes in a control's text, each with the value at which it is left out.
var described = []struct{ name, usual string }{
	{"bar_style", "''"}, {"description", "''"}, {"disabled", "False"}, {"max", "100"}, {"min", "0"},
}

// describe gives what a label says, and of any other control the gist of its repr.
func describe(w *model, kind string) string {
	value := w.state["value"]
	switch kind {
	case "Label":
		return strings.TrimSpace(w.text("description") + " " + rawjson.Text(value))
	case "HTML", "HTMLMath":
		return strings.TrimSpace(w.text("description") + " " + strings.TrimSpace(plain(value)))
	case "Password":
		value = nil
	}
	options := w.state["_options_labels"]
	if options != nil {
		value = chosen(options, w.state["index"])
	}
	var attributes []string
	if value != nil {
		attributes = append(attributes, "value="+literal(value))
	}
	for _, attribute := range described {
		if value, isSet := w.state[attribute.name]; isSet {
			if text := literal(value); text != "None" && strings.TrimSuffix(text, ".0") != attribute.usual {
				attributes = append(attributes, attribute.name+"="+text)
			}
		}
	}
	if options != nil {
		attributes = append(attributes, "options="+literal(options))
	}
	return kind + "(" + strings.Join(attributes, ", ") + ")"
}

// chosen gives the label at an index, or the labels at a list of them.
func chosen(options, index json.RawMessage) json.RawMessage {
	wanted := []json.RawMessage{index}
	if index.Kind() == '[' {
		wanted = first(index, maxListed)
	}
	labels, at := []json.RawMessage{}, 0
	for label := range rawjson.Items(options) {
		number := strconv.Itoa(at)
		if at++; slices.ContainsFunc(wanted, func(other json.RawMessage) bool { return string(other) == number }) {
			labels = append(labels, label)
		}
	}
	switch {
	case index.Kind() == '[':
		return encode(labels)
	case len(labels) == 0:
		return json.RawMessage("null")
	}
	return labels[0]
}

var quoting = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`)

// literal spells a value, or a list of values, as Python does.
func literal(value json.RawMessage) string {
	if value.Kind() != '[' {
		return scalar(value)
	}
	var items []string
	for _, item := range first(value, maxListed+1) {
		items = append(items, scalar(item))
	}
	switch len(items) {
	case 1:
		return "(" + items[0] + ",)"
	case maxListed + 1:
		items[maxListed] = "..."
	}
	return "(" + strings.Join(items, ", ") + ")"
}

func scalar(value json.RawMessage) string {
	switch value.Kind() {
	case '"':
		return "'" + quoting.Replace(rawjson.Text(value)) + "'"
	case 't':
		return "True"
	case 'f':
		return "False"
	case 'n':
		return "None"
	}
	return string(value)
}

func bar(w *model) string {
	number := func(name string) float64 {
		value, _ := strconv.ParseFloat(string(w.state[name]), 64) // any other value counts as 0
		return value
	}
	filled := 0
	if share := (number("value") - number("min")) / (number("max") - number("min")); share > 0 {
		filled = int(min(share, 1) * barWidth)
	}
	return "|" + strings.Repeat("█", filled) + strings.Repeat(" ", barWidth-filled) + "|"
}

// wideSpaces are how labels keep their spacing in a page.
var wideSpaces = strings.NewReplacer("\u2007", " ", "\u00a0", " ")

// plain gives the text in a string of HTML.
func plain(value json.RawMessage) string {
	var text strings.Builder
	tokens, isCode := html.NewTokenizer(strings.NewReader(rawjson.Text(value))), false
	for kind := tokens.Next(); kind != html.ErrorToken; kind = tokens.Next() {
		if kind == html.TextToken {
			if !isCode {
				text.Write(tokens.Text())
			}
			continue
		}
		name, _ := tokens.TagName()
		isCode = false
		switch said := text.String(); string(name) {
		case "script", "style":
			isCode = kind == html.StartTagToken
		case "br", "p", "div", "tr", "li", "pre", "h1", "h2", "h3", "h4", "h5", "h6":
			if said != "" && !strings.HasSuffix(said, "\n") {
				text.WriteByte('\n')
			}
		case "td", "th":
			if kind == html.StartTagToken && said != "" && !strings.HasSuffix(said, "\n") {
				text.WriteByte('\t')
			}
		}
	}
	return wideSpaces.Replace(text.String())
}
