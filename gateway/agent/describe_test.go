package agent

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/cellblock/cellblock/session"
)

// filled has a value in every field, so that one that a conversion drops is missed.
func filled[T any]() (value T) {
	var fill func(v reflect.Value, depth int)
	fill = func(v reflect.Value, depth int) {
		switch {
		case !v.CanSet():
		case v.Type() == reflect.TypeFor[time.Time]():
			v.Set(reflect.ValueOf(time.Unix(1, 0)))
		case v.Type() == reflect.TypeFor[json.RawMessage]():
			v.SetBytes([]byte("1"))
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				fill(v.Field(i), depth)
			}
		case v.Kind() == reflect.Slice && depth < 3:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0), depth+1)
		case v.Kind() == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), depth)
		case v.Kind() == reflect.Map:
			v.Set(reflect.ValueOf(map[string]json.RawMessage{"a": []byte("1")}))
		case v.Kind() == reflect.String:
			v.SetString("a")
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.CanInt() || v.CanUint() || v.CanFloat():
			v.Set(reflect.ValueOf(1).Convert(v.Type()))
		}
	}
	fill(reflect.ValueOf(&value).Elem(), 0)
	return value
}

// One execution is streamed as it is stored, so a page must show it alike.
func TestDescribingDropsNoField(t *testing.T) {
	asJSON := func(value any) (decoded any) {
		text, err := json.Marshal(value)
		if err == nil {
			err = json.Unmarshal(text, &decoded)
		}
		if err != nil {
			t.Fatal(err)
		}
		return decoded
	}
	execution, variable := filled[session.Execution](), filled[session.Variable]()
	for _, pair := range [][2]any{{execution, DescribeExecution(execution)}, {variable, DescribeVariable(variable)}} {
		if stored, described := asJSON(pair[0]), asJSON(pair[1]); !reflect.DeepEqual(stored, described) {
			t.Errorf("stored as\n%v\nand described as\n%v", stored, described)
		}
	}
}
