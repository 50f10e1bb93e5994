package differential_test

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/e2e/harness"
)

// A run is one program on one kernel.
type run struct {
	kernel kernel
	turns  []*turn
	// strays are the messages that belong to none of the program's requests.
	strays turn
	// names stand for random ids, so that what refers to what is still compared.
	names map[string]string
}

// A turn is a cell, and all that came of it so far.
type turn struct {
	cell
	id                           string
	messages                     []harness.Message
	text                         string
	hasReply, isIdle, isSignaled bool
}

func (t *turn) isOver() bool {
	return t.isIdle && (t.hasReply || !strings.HasSuffix(t.request, "_request")) && strings.Contains(t.text, t.awaits)
}

func runCells(k kernel, cells []cell) (*run, error) {
	r := &run{kernel: k, names: map[string]string{}}
	for _, c := range cells {
		if err := r.send(c); err != nil {
			return r, err
		}
		for !c.isQueued && slices.ContainsFunc(r.turns, func(t *turn) bool { return !t.isOver() }) {
			if err := r.receive(); err != nil {
				return r, fmt.Errorf("cell %d: %w", len(r.turns), err)
			}
		}
	}
	return r, nil
}

func (r *run) send(c cell) error {
	request := harness.Request(c.channel, c.request, c.content())
	request.Buffers = c.buffers
	for id, name := range r.names {
		if request.Content["comm_id"] == name {
			request.Content["comm_id"] = id
		}
	}
	id := request.Header["msg_id"].(string)
	r.turns = append(r.turns, &turn{cell: c, id: id})
	r.names[id] = fmt.Sprintf("<request %d>", len(r.turns))
	return r.kernel.send(request)
}

func (r *run) receive() error {
	m, err := r.kernel.receive()
	if err != nil {
		return err
	}
	r.nameIDs(m)
	if engine := cmp.Or(textAt(m.Metadata, "engine"), textAt(m.Content, "engine_info", "engine_uuid")); engine != "" {
		r.names[engine] = "<engine>"
	}
	at := slices.IndexFunc(r.turns, func(t *turn) bool { return t.id == m.Parent["msg_id"] })
	if at < 0 {
		// Each side greets a new client in its own way.
		if !slices.Contains([]string{"status", "kernel_info_reply", "iopub_welcome"}, m.Type()) {
			r.strays.messages = append(r.strays.messages, m)
		}
		return nil
	}
	t := r.turns[at]
	t.messages = append(t.messages, m)
	switch m.Type() {
	case "status":
		t.isIdle = m.Content["execution_state"] == "idle"
	case strings.TrimSuffix(t.request, "_request") + "_reply":
		t.hasReply = true
	case "input_request":
		if t.isInterrupted {
			t.isSignaled = true
			return r.kernel.interrupt()
		}
		if len(t.answers) == 0 {
			return fmt.Errorf("there is no answer to the prompt %q", m.Content["prompt"])
		}
		reply := harness.Request("stdin", "input_reply", harness.Object{"value": t.answers[0]})
		reply.Parent, t.answers = m.Header, t.answers[1:]
		return r.kernel.send(reply)
	case "stream":
		t.text += fmt.Sprint(m.Content["text"])
		if t.isInterrupted && !t.isSignaled && strings.Contains(t.text, "ready") {
			t.isSignaled = true
			return r.kernel.interrupt()
		}
	}
	return nil
}

var randomID = regexp.MustCompile(`^[0-9a-f]{32}$`)

// nameIDs names a new comm or display, as in <IntSliderModel 1>.
func (r *run) nameIDs(m harness.Message) {
	id, kind := textAt(m.Content, "transient", "display_id"), "display"
	if m.Type() == "comm_open" {
		id = textAt(m.Content, "comm_id")
		if kind = textAt(m.Content, "data", "state", "_model_name"); kind == "" {
			kind = "comm"
		}
	}
	if !randomID.MatchString(id) || r.names[id] != "" {
		return
	}
	number := 1
	for _, name := range r.names {
		if strings.HasPrefix(name, "<"+kind+" ") {
			number++
		}
	}
	r.names[id] = fmt.Sprintf("<%s %d>", kind, number)
}

func textAt(value any, path ...string) string {
	for _, key := range path {
		object, _ := value.(harness.Object)
		value = object[key]
	}
	text, _ := value.(string)
	return text
}
