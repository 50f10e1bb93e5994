package kernels

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/session"
)

const handoffWithoutCells = `{"version":1,"was_awake":true,"letters":{"away":[["YQ==","Yg=="]],"expected":null},` +
	`"requests":[{"client":"away","message":["Yw=="],"asked":true}]}`

func TestAHandoffWithoutCellsKeepsTheFieldsOfTheFirstRelease(t *testing.T) {
	h, err := ReadHandoff(session.Record{ID: "id"}, strings.NewReader(handoffWithoutCells))
	if err != nil || h.Record.ID != "id" || h.IsEmpty() {
		t.Fatalf("it was read as %+v, with %v", h, err)
	}
	encoded, err := h.Encode()
	encoded = bytes.Replace(encoded, fmt.Appendf(nil, `"version":%d`, HandoffVersion), []byte(`"version":1`), 1)
	var got, want any
	if err != nil || json.Unmarshal(encoded, &got) != nil || json.Unmarshal([]byte(handoffWithoutCells), &want) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it was written as %s, with %v", encoded, err)
	}
}

func TestAnUnreadableHandoffLeavesTheRecordAlone(t *testing.T) {
	refusals := map[string]string{`{"letters":7,"version":99}`: "newer Cellblock", `{"version":1,"letters":7}`: "waiting requests"}
	for length := range len(handoffWithoutCells) {
		refusals[handoffWithoutCells[:length]] = "waiting requests"
	}
	for content, want := range refusals {
		h, err := ReadHandoff(session.Record{ID: "id"}, strings.NewReader(content))
		if err == nil || !strings.Contains(err.Error(), want) || h.Record.ID != "id" || !h.IsEmpty() {
			t.Errorf("%s gave %+v and %v", content, h, err)
		}
	}
}
