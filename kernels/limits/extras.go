package limits

import (
	"bytes"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/wire"
)

// Extras are the descriptions that Cellblock adds to an output for agents. They count against limits
// of their own, as large as those on output, so they never cost anything that the code showed.

const extraPrefix = "application/vnd.cellblock."

var (
	bulkyExtras = []string{extraPrefix + "chart+json", extraPrefix + "value+json"}
	allExtras   = append([]string{extraPrefix + "table+json", extraPrefix + "figure+json"}, bulkyExtras...)
)

// Admit gives what may pass of a message, or nil. admit decides on the message, less so many bytes of
// extras. admitExtras is then offered those, and if it refuses, the brief ones alone.
func Admit(m *wire.Message, admit, admitExtras func(extraBytes int) bool) *wire.Message {
	size := ExtraBytes(m)
	if !admit(size) {
		return nil
	} else if size == 0 || admitExtras(size) {
		return m
	}
	m = without(m, bulkyExtras)
	if size = ExtraBytes(m); size == 0 || admitExtras(size) {
		return m
	}
	return without(m, allExtras)
}

// WithoutExtras is a message as the kernel would have sent it to a notebook.
func WithoutExtras(m *wire.Message) *wire.Message {
	if ExtraBytes(m) == 0 {
		return m
	}
	return without(m, allExtras)
}

// ExtraBytes is the part of a message's size that its extras take.
func ExtraBytes(m *wire.Message) (size int) {
	if m.Type == "stream" || !m.IsOutput() || !bytes.Contains(m.Content, []byte(`"`+extraPrefix)) {
		return 0
	}
	for name, value := range rawjson.Members(rawjson.Field(m.Content, "data")) {
		if slices.Contains(allExtras, rawjson.Text(name)) {
			size += len(name) + len(":") + len(value)
		}
	}
	return size
}

func without(m *wire.Message, types []string) *wire.Message {
	plain, data := *m, rawjson.Field(m.Content, "data")
	for _, name := range types {
		data = rawjson.Set(data, name, nil)
	}
	plain.Content = rawjson.Set(m.Content, "data", data)
	return &plain
}

// AdmitExtras is AdmitMessage for extras. One that is refused keeps no smaller one out.
func (m *Meter) AdmitExtras(l *policy.Limits, size, outputBytes int, now time.Time) bool {
	return m.extras.hasRoom(l, outputBytes) && m.extras.take(l, size, outputBytes, now)
}
