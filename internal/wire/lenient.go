package wire

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"
)

// fromClient builds a message from a client's parts, filling in what sloppy
// clients leave out. A kernel ignores such a message in silence.
func fromClient(parts [][]byte, frameBytes int) (*Message, error) {
	if len(parts[0]) == 0 {
		parts[0] = []byte(Shell)
	}
	parts[1] = completeHeader(parts[1])
	for _, i := range []int{2, 3} {
		// Some languages write an empty map as an empty list.
		if string(parts[i]) == "[]" {
			parts[i] = nil
		}
	}
	m, err := FromParts(parts)
	if m == nil {
		parts[0] = []byte(Shell)
		m, _ = FromParts([][]byte{parts[0], parts[1], nil, nil, nil})
	} else if m.Channel == IOPub {
		m.Channel = Shell
		err = errors.New("clients can't send on the iopub channel")
	}
	if m != nil && frameBytes > 2*m.Size() { // most of the frame was in no part
		m.detach(frameBytes)
	}
	return m, err
}

func completeHeader(raw []byte) []byte {
	var fields map[string]any
	if len(raw) > maxHeaderBytes || json.Unmarshal(raw, &fields) != nil || fields == nil {
		return raw
	}
	repairs := map[string]any{}
	if id, _ := fields["msg_id"].(string); id == "" {
		repairs["msg_id"] = uuid.NewString()
		if _, isNumber := fields["msg_id"].(float64); isNumber {
			repairs["msg_id"] = string(Field(raw, "msg_id"))
		}
	}
	for _, key := range []string{"session", "username"} {
		if _, isText := fields[key].(string); !isText {
			repairs[key] = ""
		}
	}
	// A kernel takes a missing version for 4.1, and rewrites the content.
	if version, _ := fields["version"].(string); !strings.HasPrefix(version, "5.") {
		repairs["version"] = protocolVersion
	}
	date, _ := fields["date"].(string)
	if _, err := time.Parse(time.RFC3339, date); err != nil {
		repairs["date"] = FormatTime(time.Now())
	}
	if len(repairs) == 0 {
		return raw
	}
	return Edit(raw, repairs)
}
