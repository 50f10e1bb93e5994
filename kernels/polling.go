package kernels

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/wire"
)

const maxDebugInfoBytes = 2 << 10

// isPolling tells the requests that clients send by themselves from real use.
func isPolling(msgType string) bool {
	switch msgType {
	case "kernel_info_request", "comm_info_request", "debug_request", "interrupt_request", "usage_request",
		"create_subshell_request", "delete_subshell_request", "list_subshell_request", "shutdown_request", "":
		return true
	}
	return false
}

// asksForWidgets matches the two messages with which ipywidgets, at each
// connection, asks which widgets the kernel has.
func asksForWidgets(m *wire.Message) bool {
	return len(m.Content) < 512 && ((m.Type == "comm_open" && wire.Text(m.Content, "target_name") == "jupyter.widget.control") ||
		(m.Type == "comm_msg" && bytes.Contains(m.Content, []byte(`"request_states"`))))
}

// onlyAsksDebugger matches what JupyterLab sends around cells even when no one debugs.
func onlyAsksDebugger(m *wire.Message) bool {
	return slices.Contains([]string{"dumpCell", "modules", "source", "inspectVariables"}, wire.Text(m.Content, "command"))
}

// notePolling counts a client's message as activity, unless it is polling.
func (k *Kernel) notePolling(m *wire.Message) {
	switch {
	case m.Type == "debug_request" && wire.Text(m.Content, "command") != "debugInfo":
		k.record.DebugInfo = nil
		if k.touch(); !onlyAsksDebugger(m) {
			k.noteChange()
		}
	case !isPolling(m.Type) && !asksForWidgets(m):
		k.record.HasComms = k.record.HasComms || m.Type == "comm_open"
		if k.touch(); strings.HasPrefix(m.Type, "comm_") { // the other requests are cells, or only ask
			k.noteChange()
		}
	}
}

func (k *Kernel) noteDebugInfo(reply *wire.Message) {
	if reply.Type == "debug_reply" && len(reply.Content) <= maxDebugInfoBytes && wire.Text(reply.Content, "command") == "debugInfo" {
		k.record.DebugInfo = reply.Content
	}
}

// answerPolling answers what a notebook sends at each connection, where the host
// knows the answer, so that it neither wakes the session nor waits for a cell.
// Widgets live in the kernel, so asking for them does wake a session that has any.
func (k *Kernel) answerPolling(r request) bool {
	m, isQuiet := r.message, k.phase == asleep && !k.record.HasComms
	var answer *wire.Message
	switch {
	case m.Type == "kernel_info_request" && k.sandbox.kernelInfo != nil && k.phase != dead:
		answer = k.invent(m.Channel, "kernel_info_reply", m, k.sandbox.kernelInfo)
	case m.Type == "debug_request" && k.phase == asleep && k.record.DebugInfo != nil && wire.Text(m.Content, "command") == "debugInfo":
		answer = k.invent(m.Channel, "debug_reply", m, wire.Edit(k.record.DebugInfo, map[string]any{"request_seq": wire.Field(m.Content, "seq")}))
	case isQuiet && m.Type == "comm_info_request":
		answer = k.invent(m.Channel, "comm_info_reply", m, json.RawMessage(`{"status":"ok","comms":{}}`))
	case isQuiet && asksForWidgets(m):
		if m.Type == "comm_open" { // as a kernel answers that has not loaded ipywidgets
			answer = k.invent(wire.IOPub, "comm_close", m, map[string]any{"comm_id": wire.Text(m.Content, "comm_id"), "data": struct{}{}})
		}
	default:
		return false
	}
	r.from.Put(k.status("busy", m))
	if answer != nil {
		r.from.Put(answer)
	}
	r.from.Put(k.status("idle", m))
	k.restoreBusy(r.from)
	return true
}
