package session

import (
	"reflect"
	"strings"
	"testing"
)

func TestLongTextsComeBackFromAPayload(t *testing.T) {
	long := func(text string) Output { return Output{Type: "stream", Text: strings.Repeat(text, bareTextBytes)} }
	sample := func() entry {
		return entry{Change: Change{Executions: []ExecutionChange{
			{Number: 1, Head: &Execution{Code: "a\nb"}},
			{Number: 2, Slots: map[int]Output{3: long("\n"), 4: {Type: "stream", Text: "short\n"}, 5: long(`é"`)}},
			{Number: 3, Slots: map[int]Output{0: long("}\n{")}},
		}}, Aside: true}
	}
	given := sample()
	raw, err := encodeEntry(given)
	if err != nil || !reflect.DeepEqual(given, sample()) {
		t.Fatalf("encoding failed or changed the entry: %v", err)
	}
	if got, err := decodeEntry(raw); err != nil || !reflect.DeepEqual(got, given) {
		t.Fatalf("the entry came back changed: %v", err)
	}
	if _, err := decodeEntry(raw[:len(raw)-1]); err == nil {
		t.Fatal("a cut text was accepted")
	}
}
