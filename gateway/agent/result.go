package agent

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

const (
	maxFiles     = 200
	maxPathBytes = 4096
)

// A Result is all that an execution did, or has done so far. Its own fields stand in for
// those of client.Result that say less than the JSON does.
type Result struct {
	client.Result
	// Value is nil if the code ended in no expression.
	Value     *string     `json:"result"`
	Truncated *Truncation `json:"truncated"`

	outputBytes int
}

// A Truncation says how much output was left out, and where the whole is.
type Truncation struct {
	client.Truncation
	URL string `json:"url,omitempty"`
}

func (e *Execution) describe(head session.Execution, outputs []session.Output) *Result {
	r := &Result{outputBytes: sizeOf(outputs), Result: client.Result{
		ID: e.id, Context: e.context, Number: head.Number, ExecutionCount: head.ExecutionCount, Status: client.Status(head.Status), DurationMS: head.DurationMS,
		Error: plainFailure(head.Error), Outputs: DescribeEach(outputs, DescribeOutput), Warnings: e.warnings, Files: []client.FileChange{},
		Variables: client.VariableChanges{Added: []client.Variable{}, Changed: []client.Variable{}, Removed: []string{}},
	}}
	var stdout, stderr strings.Builder
	var omitted int64
	for i := range r.Outputs {
		switch output := &r.Outputs[i]; {
		case output.DisplayID == gapID:
			lost := gapOf(outputs[i])
			output.DisplayID, omitted = "", omitted+lost.Total
			r.Truncated = &Truncation{client.Truncation{OmittedBytes: omitted}, fmt.Sprintf("%s/v1/sessions/%s/history/%d", e.service.baseURL, e.kernel.ID(), head.Number)}
			if e.context != "" { // it is not in the history
				r.Truncated.URL = ""
			}
			if lost.Stdout > 0 {
				stdout.WriteString("\n" + omission(lost.Stdout) + "\n")
			}
			if lost.Stderr > 0 {
				stderr.WriteString("\n" + omission(lost.Stderr) + "\n")
			}
		case output.Type == "execute_result":
			r.Value = new(plainText(outputs[i]))
		case output.Type == "error":
			output.Traceback = withoutColours(output.Traceback)
		case output.Name == "stderr":
			stderr.WriteString(output.Text)
		default:
			stdout.WriteString(output.Text)
		}
	}
	r.Stdout, r.Stderr = stdout.String(), stderr.String()
	return r
}

func (r *Result) takeEffects(ran kernels.Result, timeout time.Duration) {
	r.State, r.Note = string(ran.Fate), note(ran, timeout)
	r.Variables.Added = DescribeEach(ran.Variables.Added, DescribeVariable)
	r.Variables.Changed = DescribeEach(ran.Variables.Changed, DescribeVariable)
	r.Variables.Removed = append(r.Variables.Removed, ran.Variables.Removed...)
	r.Variables.Unlisted = ran.Variables.Unlisted
	var report struct {
		// Files is decoded only once its size is known.
		Files          json.RawMessage `json:"files"`
		FilesTruncated bool            `json:"files_truncated"`
		PeakMemory     int64           `json:"peak_memory_bytes"`
	}
	if len(ran.Report) == 0 || json.Unmarshal(ran.Report, &report) != nil {
		return
	}
	if r.PeakMemoryBytes = max(0, report.PeakMemory); ran.Fate != kernels.FateKept {
		return
	}
	var files []client.FileChange
	if len(report.Files) > len("[]") && (len(report.Files) > maxFiles*maxPathBytes || json.Unmarshal(report.Files, &files) != nil) {
		files, report.FilesTruncated = nil, true
	}
	r.FilesTruncated = report.FilesTruncated || len(files) > maxFiles
	for _, file := range files[:min(len(files), maxFiles)] {
		if file.Change == "created" || file.Change == "changed" || file.Change == "deleted" {
			r.Files = append(r.Files, client.FileChange{Path: prefix(file.Path, maxPathBytes), Change: file.Change, Size: max(0, file.Size)})
		}
	}
}

func note(ran kernels.Result, timeout time.Duration) string {
	var stop string
	switch ran.Execution.Status {
	case session.StatusTimeout:
		// The gateway's own limit may be the shorter one.
		if ran.Execution.DurationMS < float64(timeout.Milliseconds()) {
			stop = "The code ran past the gateway's time limit. "
		} else {
			stop = fmt.Sprintf("The code ran past its time limit of %s. ", timeout)
		}
	case session.StatusCancelled:
		stop = "The execution was cancelled. "
	}
	switch {
	case ran.Fate == kernels.FateRolledBack:
		return stop + "The session's variables and " + ran.Files + " were rolled back."
	case ran.Fate == kernels.FateRecovered:
		return stop + "The kernel ended, and the session's variables are back at its last checkpoint."
	case ran.Fate == kernels.FateLost:
		return stop + "The kernel ended, and was restarted without its variables."
	case stop != "":
		return stop + "The session's variables and files are kept, with whatever the code had changed."
	}
	return ""
}

// size estimates the memory that a result holds.
func (r *Result) size() int {
	total := r.outputBytes + len(r.Stdout) + len(r.Stderr)
	if r.Value != nil {
		total += len(*r.Value)
	}
	if r.Error != nil {
		total += size(session.Output{ErrorValue: r.Error.Value, Traceback: r.Error.Traceback})
	}
	for _, variables := range [][]client.Variable{r.Variables.Added, r.Variables.Changed} {
		for _, v := range variables {
			total += 200 + len(v.Name) + len(v.Type) + len(v.Preview)
			for _, column := range v.Columns {
				total += 32 + len(column.Name) + len(column.Dtype)
			}
		}
	}
	for _, name := range r.Variables.Removed {
		total += 16 + len(name)
	}
	for _, file := range r.Files {
		total += 48 + len(file.Path)
	}
	return total
}

// escapes matches a terminal's control sequences and its operating system commands.
var escapes = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))?`)

func withoutColours(lines []string) []string {
	plain := make([]string, len(lines))
	for i, line := range lines {
		plain[i] = escapes.ReplaceAllString(line, "")
	}
	return plain
}

func plainFailure(f *session.Failure) *client.Failure {
	if f == nil {
		return nil
	}
	return &client.Failure{Name: f.Name, Value: f.Value, Traceback: withoutColours(f.Traceback)}
}
