package kernels

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

// The kernel's report is untrusted, so each part of it is bounded.
const (
	maxVariables    = 50_000
	maxNameBytes    = 256
	maxPreviewBytes = 1024
	maxColumns      = 200
	maxDimensions   = 64
	maxReportBytes  = 16 << 20
	maxTableBytes   = 32 << 20
)

// A variableTable is the host's copy of what the kernel has reported of its variables.
type variableTable struct {
	byName map[string]session.Variable // nil while the session sleeps
	bytes  int
	change *session.VariableChange // not yet in the journal
}

// A VariableDiff is what one execution did to the namespace.
type VariableDiff struct {
	Added, Changed []session.Variable
	Removed        []string
	// Unlisted says which limit keeps variables out of the table, if one does.
	Unlisted string
}

// A variableReport is the kernel's account of what a cell changed.
type variableReport struct {
	Set []struct {
		session.Variable
		// IsRefined marks a fuller description of a variable that didn't change.
		IsRefined bool `json:"refined"`
	} `json:"set"`
	Removed []string `json:"removed"`
	// Unlisted counts the variables that the kernel left out, if that has changed.
	Unlisted *int64 `json:"unlisted"`
	// isTooLarge marks a report that was not read.
	isTooLarge bool
}

// readReport reads the kernel-side extension's part of an execute_reply.
func readReport(raw json.RawMessage) (variables variableReport, actions []cells.FollowUp) {
	if len(raw) > maxReportBytes {
		if listed := wire.Field(raw, "actions"); len(listed) <= maxReportBytes {
			_ = json.Unmarshal(listed, &actions) // it may have none
		}
		return variableReport{isTooLarge: true}, actions
	}
	var report struct {
		Variables variableReport   `json:"variables"`
		Actions   []cells.FollowUp `json:"actions"`
	}
	if json.Unmarshal(raw, &report) != nil {
		return variableReport{}, nil
	}
	return report.Variables, report.Actions
}

// takeReport applies that part, and tells the cell that first meets a limit of the table.
func (k *Kernel) takeReport(e *cells.Cell, raw json.RawMessage) []cells.FollowUp {
	variables, actions := readReport(raw)
	_, wasIncomplete := k.variables.byName[gapName]
	diff := k.applyVariables(variables, e.Number)
	if diff.Unlisted != "" && !wasIncomplete {
		k.printNotice(e.MessageID, diff.Unlisted)
	}
	result := &k.watchOf(e).result
	if result.Variables = diff; len(raw) <= maxReportBytes {
		result.Report = raw
	}
	return boundMagics(actions)
}

func (k *Kernel) loadVariables(table []session.Variable) {
	k.variables.byName, k.variables.bytes = make(map[string]session.Variable, len(table)), 0
	for i := range table {
		table[i] = unlessErased(k.record.Erased, table[i])
		variable := table[i]
		k.variables.byName[variable.Name] = variable
		if variable.Name != gapName {
			k.variables.bytes += weigh(variable)
		}
	}
}

// replaceVariables sets the whole table, here and in the store.
func (k *Kernel) replaceVariables(table []session.Variable) {
	k.loadVariables(table)
	k.variables.change = &session.VariableChange{Reset: true, Set: table}
}

// applyVariables takes the kernel's report after an execution.
func (k *Kernel) applyVariables(report variableReport, number uint64) VariableDiff {
	var diff VariableDiff
	var refined []session.Variable
	before := gapOf(k.variables.byName[gapName])
	gap := before.after(report)
	delete(k.variables.byName, gapName)
	var dropped []string
	for _, name := range report.Removed {
		if old, known := k.variables.byName[name]; known {
			delete(k.variables.byName, name)
			k.variables.bytes -= weigh(old)
			diff.Removed = append(diff.Removed, name)
		}
	}
	for _, reported := range report.Set {
		variable := boundVariable(k.journal.recorder.MaskVariable(reported.Variable))
		variable.Execution = number
		old, known := k.variables.byName[variable.Name]
		grown := k.variables.bytes + weigh(variable)
		if known {
			grown -= weigh(old)
		}
		switch {
		case len(variable.Name) > maxNameBytes || variable.Name == gapName || (!known && len(k.variables.byName) >= maxVariables):
			gap.cause = overCount
			continue
		case grown > maxTableBytes:
			if gap.cause = overBytes; known { // its description is out of date
				delete(k.variables.byName, old.Name)
				k.variables.bytes, dropped = k.variables.bytes-weigh(old), append(dropped, old.Name)
			}
			continue
		case known && reported.IsRefined:
			variable.Execution = old.Execution
			variable = unlessErased(k.record.Erased, variable)
			refined = append(refined, variable)
		case known:
			diff.Changed = append(diff.Changed, variable)
		default:
			diff.Added = append(diff.Added, variable)
		}
		k.variables.byName[variable.Name], k.variables.bytes = variable, grown
	}
	set := slices.Concat(diff.Added, diff.Changed, refined)
	if diff.Unlisted = gap.String(); diff.Unlisted != "" {
		k.variables.byName[gapName] = gap.entry()
		if gap != before {
			set = append(set, gap.entry())
		}
	} else if gap != before {
		dropped = append(dropped, gapName)
	}
	k.noteVariables(set, append(dropped, diff.Removed...))
	return diff
}

// noteVariables folds a difference into the change that awaits its commit.
func (k *Kernel) noteVariables(set []session.Variable, removed []string) {
	switch {
	case len(set)+len(removed) == 0:
	case k.variables.change != nil:
		k.variables.change = &session.VariableChange{Reset: true, Set: slices.Collect(maps.Values(k.variables.byName))}
	default:
		gone := slices.DeleteFunc(slices.Clone(removed), func(name string) bool {
			_, isBack := k.variables.byName[name]
			return isBack
		})
		k.variables.change = &session.VariableChange{Set: set, Removed: gone}
	}
}

func boundVariable(v session.Variable) session.Variable {
	v.Kind, v.Type, v.Dtype = truncate(v.Kind, maxNameBytes), truncate(v.Type, maxNameBytes), truncate(v.Dtype, maxNameBytes)
	v.Preview = truncate(v.Preview, maxPreviewBytes)
	v.Shape = slices.Clone(v.Shape[:min(len(v.Shape), maxDimensions)])
	v.Columns = slices.Clone(v.Columns[:min(len(v.Columns), maxColumns)])
	for i, column := range v.Columns {
		v.Columns[i] = session.Column{Name: truncate(column.Name, maxNameBytes), Dtype: truncate(column.Dtype, maxNameBytes)}
	}
	return v
}

// weigh estimates the memory that a variable's description takes.
func weigh(v session.Variable) int {
	size := 160 + len(v.Name) + len(v.Kind) + len(v.Type) + len(v.Preview) + len(v.Dtype) + 8*len(v.Shape)
	for _, column := range v.Columns {
		size += 32 + len(column.Name) + len(column.Dtype)
	}
	return size
}
