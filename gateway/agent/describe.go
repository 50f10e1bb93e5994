package agent

import (
	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/session"
)

// What is stored and what is answered have types of their own, so that either can
// change without the other. These functions lead from the first to the second.

// DescribeEach converts a list, and never gives nil, which JSON would show as null.
func DescribeEach[From, To any](list []From, describe func(From) To) []To {
	described := make([]To, len(list))
	for i, item := range list {
		described[i] = describe(item)
	}
	return described
}

// DescribeOutput gives an output as callers see it. The two share their contents.
func DescribeOutput(o session.Output) client.Output {
	return client.Output{
		Type: o.Type, Name: o.Name, Text: o.Text, Data: o.Data, Metadata: o.Metadata, ExecutionCount: o.ExecutionCount,
		DisplayID: o.DisplayID, ErrorName: o.ErrorName, ErrorValue: o.ErrorValue, Traceback: o.Traceback,
		Widget: o.Widget, Parts: DescribeEach(o.Parts, DescribeOutput), Aside: o.Aside, Blob: (*client.Blob)(o.Blob),
	}
}

// DescribeVariable gives a variable as callers see it.
func DescribeVariable(v session.Variable) client.Variable {
	return client.Variable{
		Name: v.Name, Kind: v.Kind, Type: v.Type, Preview: v.Preview, Size: v.Size, Shape: v.Shape, Dtype: v.Dtype, Execution: v.Execution,
		Columns: DescribeEach(v.Columns, func(c session.Column) client.Column { return client.Column{Name: c.Name, Dtype: c.Dtype} }),
	}
}

// A HistoryEntry is an execution in a page of the history, with the fields that the Go client lacks.
type HistoryEntry struct {
	client.HistoryEntry
	Run     int      `json:"run"`
	Cell    string   `json:"cell,omitempty"`
	Updated []uint64 `json:"updated,omitempty"`
}

// DescribeExecution gives an execution as callers see it.
func DescribeExecution(e session.Execution) HistoryEntry {
	return HistoryEntry{Run: e.Run, Cell: e.Cell, Updated: e.Updated, HistoryEntry: client.HistoryEntry{
		ID: e.ID, Number: e.Number, Code: e.Code, Silent: e.Silent, ExecutionCount: e.ExecutionCount, Status: client.Status(e.Status),
		Started: e.Started, Finished: e.Finished, DurationMS: e.DurationMS, Error: (*client.Failure)(e.Error), Outputs: DescribeEach(e.Outputs, DescribeOutput),
		Undone: e.Undone, Erased: e.Erased, Lost: e.Lost, MoreOutputs: e.MoreOutputs, Blob: (*client.Blob)(e.Blob),
	}}
}
