package configfile

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// NotUTF8Message is for a line that has such bytes outside a comment.
const NotUTF8Message = "it has bytes that are not UTF-8; save the file as UTF-8"

// A tag stands in for a line's odd bytes, and holds its number between two noncharacters.
const tagFormat = "\uFDD0%d\uFDD1"

var tagPattern = regexp.MustCompile("\uFDD0([0-9]+)\uFDD1")

// ValidTOML mends the comments of a file that is not UTF-8, which its parser would refuse.
// Such bytes anywhere else are a Fault, since what they stand for can't be known.
func ValidTOML(text string) (string, error) { return mendComments(text, toml.Unmarshal) }

// ValidYAML is ValidTOML for YAML.
func ValidYAML(text string) (string, error) { return mendComments(text, yaml.Unmarshal) }

// mendComments lets the parser say what is a comment: a tag that reaches the document was in none.
func mendComments(text string, parse func([]byte, any) error) (string, error) {
	if utf8.ValidString(text) {
		return text, nil
	}
	lines, firstOdd := strings.Split(text, "\n"), 0
	for i, line := range lines {
		if utf8.ValidString(line) {
			continue
		}
		if code, _, _ := strings.Cut(line, "#"); !utf8.ValidString(code) {
			return "", &Fault{i + 1, NotUTF8Message}
		}
		if lines[i] = strings.ToValidUTF8(line, fmt.Sprintf(tagFormat, i+1)); firstOdd == 0 {
			firstOdd = i + 1
		}
	}
	var document any
	if parse([]byte(strings.Join(lines, "\n")), &document) != nil {
		return "", &Fault{firstOdd, NotUTF8Message}
	}
	var faulty []int
	for _, tag := range tagPattern.FindAllStringSubmatch(fmt.Sprint(document), -1) {
		number, _ := strconv.Atoi(tag[1])
		faulty = append(faulty, number)
	}
	if len(faulty) > 0 {
		return "", &Fault{slices.Min(faulty), NotUTF8Message}
	}
	return strings.ToValidUTF8(text, "?"), nil
}
