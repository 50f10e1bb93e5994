package session

import (
	"bytes"
	"encoding/json"
)

// A Change is one step of one session. A store takes all of it or none.
type Change struct {
	// Record is always whole.
	Record     Record            `json:"record"`
	Executions []ExecutionChange `json:"executions,omitempty"`
	Variables  *VariableChange   `json:"variables,omitempty"`
	// Requests sets and, with nil, removes requests. ResetRequests first removes them all.
	Requests      map[string]*Request `json:"requests,omitempty"`
	ResetRequests bool                `json:"reset_requests,omitempty"`
	// Keys are added to those that the session remembers.
	Keys []Key `json:"keys,omitempty"`
	// Delete removes all of the session. Its id cannot be used again.
	Delete bool `json:"delete,omitempty"`
}

// An ExecutionChange is what a Recorder has to say of one execution. Outputs
// are a row of slots, of which only the changed ones are listed.
type ExecutionChange struct {
	Number uint64 `json:"number"`
	// Head is the execution without its outputs, or nil if that is unchanged.
	Head *Execution `json:"head,omitempty"`
	// Length is the number of slots now. Those beyond it are dropped.
	Length int            `json:"length,omitempty"`
	Slots  map[int]Output `json:"slots,omitempty"`
	State  AreaState      `json:"state,omitzero"`
}

// An entry is a Change as the journal holds it.
type entry struct {
	Change
	// Aside marks a change from outside the session's own goroutine. Its record
	// may be out of date, so it never replaces a stored one.
	Aside bool `json:"aside,omitempty"`
	// Pages are added to PagesTable.
	Pages listPages `json:"pages,omitempty"`
}

// size estimates the memory that the change holds.
func (c *Change) size() int {
	size := 1<<10 + itemOverhead*len(c.Keys)
	for _, execution := range c.Executions {
		if execution.Head != nil {
			size += execution.Head.size()
		}
		for _, output := range execution.Slots {
			size += output.Size()
		}
	}
	if c.Variables != nil {
		size += 512*len(c.Variables.Set) + 32*len(c.Variables.Removed)
	}
	for name, request := range c.Requests {
		size += len(name) + request.size()
	}
	return size
}

// itemOverhead is counted for every item, so that empty ones aren't free.
const itemOverhead = 128

func (e *Execution) size() int {
	size := itemOverhead + len(e.Code)
	if e.Error != nil {
		size += len(e.Error.Name) + len(e.Error.Value) + linesSize(e.Error.Traceback)
	}
	return size
}

// Size estimates the memory that the output holds.
func (o *Output) Size() int {
	size := itemOverhead + len(o.Text) + len(o.Metadata) + len(o.ErrorName) + len(o.ErrorValue) + linesSize(o.Traceback)
	for mimeType, value := range o.Data {
		size += 32 + len(mimeType) + len(value)
	}
	for _, part := range o.Parts {
		size += part.Size()
	}
	return size
}

func linesSize(lines []string) int {
	size := 0
	for _, line := range lines {
		size += 16 + len(line)
	}
	return size
}

// encode is json.Marshal without the escapes that swell HTML.
func encode(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
