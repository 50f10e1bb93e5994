package rawjson

import (
	"bytes"
	"crypto/rand"
)

// Python writes and reads these words as numbers, and so notebooks have them. JSON doesn't.
var nonFinite = []string{"NaN", "Infinity", "-Infinity"}

// Finite gives data with null for each NaN and infinity, as JavaScript writes them.
func Finite(data []byte) []byte {
	return replaceNonFinite(data, func(string) string { return "null" })
}

// QuoteNonFinite gives data with a string for each NaN and infinity, and a function that
// puts them back in whatever is made of it.
func QuoteNonFinite(data []byte) (quoted []byte, restore func([]byte) []byte) {
	mark := rand.Text()[:8]
	quote := func(word string) string { return `"` + mark + word + `"` }
	quoted = replaceNonFinite(data, quote)
	if len(quoted) == len(data) {
		return data, func(made []byte) []byte { return made }
	}
	return quoted, func(made []byte) []byte {
		for _, word := range nonFinite {
			made = bytes.ReplaceAll(made, []byte(quote(word)), []byte(word))
		}
		return made
	}
}

// replaceNonFinite copies data only if it has such a word outside its strings.
func replaceNonFinite(data []byte, replace func(word string) string) []byte {
	var out []byte
	copied := 0
	for at := 0; at < len(data); at++ {
		switch data[at] {
		case '"':
			at = endOfString(data, at)
		case 'N', 'I', '-':
			for _, word := range nonFinite {
				if bytes.HasPrefix(data[at:], []byte(word)) {
					out = append(append(out, data[copied:at]...), replace(word)...)
					copied = at + len(word)
					at = copied - 1
					break
				}
			}
		}
	}
	if out == nil {
		return data
	}
	return append(out, data[copied:]...)
}

// endOfString finds the quote that closes the one at start, or else the end of data.
func endOfString(data []byte, start int) int {
	for at := start; ; {
		next := bytes.IndexByte(data[at+1:], '"')
		if next < 0 {
			return len(data)
		}
		at += 1 + next
		backslashes := 0
		for data[at-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return at
		}
	}
}
