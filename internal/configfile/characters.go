package configfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/runenames"
	"golang.org/x/text/width"
)

// OddCharacter names the first character of text that can't be seen, or that passes
// for one of ASCII, with its cure. It is "" if there is none.
func OddCharacter(text string) string { return firstOdd(text, func(rune) bool { return true }) }

func firstOdd(text string, counts func(rune) bool) string {
	runes := []rune(text)
	isASCIILetter := func(at int) bool {
		return at >= 0 && at < len(runes) && runes[at] < 0x80 && unicode.IsLetter(runes[at])
	}
	for at, r := range runes {
		var cure string
		switch narrow := width.LookupRune(r).Narrow(); {
		case r < 0x80:
		case unicode.Is(unicode.Z, r):
			cure = "use a plain space"
		case unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point):
			cure = "remove it"
		case unicode.Is(unicode.Quotation_Mark, r):
			cure = "use a straight quote"
		case unicode.Is(unicode.Dash, r):
			cure = "use -"
		case r == '≥':
			cure = "use >="
		case r == '≤':
			cure = "use <="
		case narrow > 0 && narrow < 0x80:
			cure = "use " + string(narrow)
		case unicode.In(r, unicode.Cyrillic, unicode.Greek) && (isASCIILetter(at-1) || isASCIILetter(at+1)):
			cure = "use a Latin letter"
		}
		if cure != "" && counts(r) {
			name, article := strings.ToLower(runenames.Name(r)), "a"
			if strings.IndexAny(name, "aeio") == 0 {
				article = "an"
			}
			return fmt.Sprintf("%s %s, %U; %s", article, name, r, cure)
		}
	}
	return ""
}

// WithHint adds to a file's error what pasting from a page has left there, if that may
// be the cause: the eye can't see it, and parsers report it obscurely.
func WithHint(err error, text string) error {
	if err == nil {
		return nil
	}
	message, blamed := err.Error(), 0
	if fault, ok := errors.AsType[*Fault](err); ok {
		blamed = fault.Line
	}
	// YAML's parser blames some line near the cause.
	isVague := blamed == 0 && strings.HasPrefix(message, "line ")
	isQuoted := func(r rune) bool { return strings.Contains(message, strings.Trim(strconv.QuoteRune(r), "'")) }
	for i, line := range strings.Split(text, "\n") {
		if strings.HasPrefix(line, "```") {
			return fmt.Errorf("%w (line %d is a Markdown fence; remove it)", err, i+1)
		}
		if strings.HasPrefix(strings.TrimLeft(line, " \t"), "#") {
			continue
		}
		line, _, _ = strings.Cut(line, " # ")
		odd := firstOdd(line, isQuoted)
		if odd == "" && (isVague || i+1 == blamed) {
			odd = OddCharacter(line)
		}
		if odd != "" && (blamed == 0 || i+1 >= blamed) {
			return fmt.Errorf("%w (line %d has %s)", err, i+1, odd)
		}
	}
	return err
}

func lineOf(text string, number int) string {
	for line := range strings.Lines(text) {
		if number--; number == 0 {
			return line
		}
	}
	return ""
}
