package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func randomValue(random *rand.Rand, depth int) any {
	texts := []string{"", "a", "b", `q"\`, "[{,: ", "é\n"}
	switch kind := random.IntN(5); {
	case depth > 0 && kind < 2:
		object := map[string]any{}
		for range random.IntN(4) {
			object[texts[random.IntN(len(texts))]] = randomValue(random, depth-1)
		}
		return object
	case depth > 0 && kind < 4:
		list := []any{}
		for range random.IntN(4) {
			list = append(list, randomValue(random, depth-1))
		}
		return list
	}
	return []any{nil, true, -1.5, texts[random.IntN(len(texts))]}[random.IntN(4)]
}

func decoded(t *testing.T, data []byte) (value any) {
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	return value
}

func TestTextAgreesWithDecodedValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		value := randomValue(random, 4)
		data, _ := json.MarshalIndent(value, "", "\t")
		want, _ := json.MarshalIndent(value, "", " ")
		before := bytes.Clone(data)
		if file, err := Indent(data, " "); err != nil || string(file.Bytes()) != string(want)+"\n" || int(file.Size) != len(want)+1 {
			t.Fatalf("%s became %s of %d bytes: %v", data, file.Bytes(), file.Size, err)
		}
		if end, err := Check(data, 1000); err != nil || end != len(data) {
			t.Fatalf("%s ends at %d: %v", data, end, err)
		}
		list, _ := value.([]any)
		if !slices.EqualFunc(slices.Collect(Items(data)), list, func(a json.RawMessage, b any) bool { return reflect.DeepEqual(decoded(t, a), b) }) {
			t.Fatalf("the items of %s differ", data)
		}
		if object, isObject := value.(map[string]any); isObject {
			if member, has := object["a"]; has != (Field(data, "a") != nil) || (has && !reflect.DeepEqual(decoded(t, Field(data, "a")), member)) {
				t.Fatalf("%s has %s", data, Field(data, "a"))
			}
			object["a"] = 7
			delete(object, "b")
			var got bytes.Buffer
			err := Compact(&got, Set(Set(data, "a", []byte("7")), "b", nil))
			if want, _ := json.Marshal(object); err != nil || got.String() != string(want)+"\n" {
				t.Fatalf("%s became %s: %v", data, &got, err)
			}
		}
		if !bytes.Equal(data, before) {
			t.Fatalf("%s was changed", before)
		}
	}
}

func nested(depth, zeros int) []byte {
	return []byte(strings.Repeat("[", depth) + strings.Repeat("0,", zeros) + "0" + strings.Repeat("]", depth))
}

func TestIndentingStaysInProportion(t *testing.T) {
	for _, data := range [][]byte{nested(5000, 20_000), nested(40, 100_000)} {
		file, err := Indent(data, " ")
		text := file.Bytes()
		if err != nil || len(text) > 3*len(data)+spareBytes || int64(len(text)) != file.Size || !bytes.Equal(bytes.Join(bytes.Fields(text), nil), data) {
			t.Errorf("%d bytes became %d, and were measured as %d: %v", len(data), len(text), file.Size, err)
		}
	}
}

func TestBounds(t *testing.T) {
	for want, data := range map[error][]byte{nil: nested(MaxDepth, 499), ErrTooDeep: nested(MaxDepth+1, 0), ErrTooMany: nested(MaxDepth, 500)} {
		if _, err := Check(data, 1000); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	const five = `{"a": [1, [2, 3, 4, 5, 6]], "b": {"c": {"d": 1, "e": 2}}}`
	if IsWide([]byte(five), 5) || !IsWide([]byte(five), 4) {
		t.Error("the two outer levels have five entries")
	}
}
