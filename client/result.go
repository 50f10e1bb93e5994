package client

import (
	"encoding/base64"
	"encoding/json"
	"strings"
)

// The MIME types of [Output.Chart] and [Output.JSON]. They are the first to go from a result
// that is over its cap.
const (
	ChartType = "application/vnd.cellblock.chart+json"
	ValueType = "application/vnd.cellblock.value+json"
)

// A Status is how an execution ended, or that it hasn't.
type Status string

// The statuses of an execution.
const (
	StatusQueued    Status = "queued"
	StatusRunning   Status = "running"
	StatusOK        Status = "ok"
	StatusError     Status = "error"
	StatusAborted   Status = "aborted" // it never ran
	StatusTimeout   Status = "timeout"
	StatusCancelled Status = "cancelled"
)

// Ended reports whether the status is final.
func (s Status) Ended() bool { return s != StatusQueued && s != StatusRunning }

// A Result is all that an execution did, or has done so far.
type Result struct {
	ID string `json:"id"`
	// Context is set if the code ran in one. It is then not in the history, and Variables is empty.
	Context string `json:"context,omitempty"`
	// Number is its place in the history.
	Number         uint64 `json:"number"`
	ExecutionCount *int   `json:"execution_count"`
	Status         Status `json:"status"`
	// State is what became of the session's variables: "kept",
	// "rolled_back", "recovered" from the last checkpoint, or "lost".
	State string `json:"state,omitempty"`
	// Note tells in words of a stop, or of a state that was not kept.
	Note   string `json:"note,omitempty"`
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Value is the last expression as text, if there was one. Outputs has its other forms.
	Value           string          `json:"result,omitempty"`
	Error           *Failure        `json:"error"`
	Outputs         []Output        `json:"outputs"`
	Truncated       *Truncation     `json:"truncated"`
	Variables       VariableChanges `json:"variables"`
	Files           []FileChange    `json:"files"`
	FilesTruncated  bool            `json:"files_truncated"`
	Warnings        []Warning       `json:"warnings"`
	DurationMS      float64         `json:"duration_ms"`
	PeakMemoryBytes int64           `json:"peak_memory_bytes,omitempty"`
	// FromHistory says that Variables, Files and PeakMemoryBytes are no longer known.
	FromHistory bool `json:"from_history,omitempty"`
}

// A Failure is an exception that code raised.
type Failure struct {
	Name      string   `json:"name"`
	Value     string   `json:"value"`
	Traceback []string `json:"traceback"`
}

// A Truncation says how much output was left out. [Session.HistoryEntry] has it all.
type Truncation struct {
	OmittedBytes int64 `json:"omitted_bytes"`
}

// VariableChanges are what an execution did to the namespace.
type VariableChanges struct {
	Added   []Variable `json:"added"`
	Changed []Variable `json:"changed"`
	Removed []string   `json:"removed"`
	// Unlisted names the limit that keeps variables out of these lists, if one does.
	Unlisted string `json:"unlisted,omitempty"`
}

// A FileChange is a file that an execution touched.
type FileChange struct {
	Path string `json:"path"`
	// Change is "created", "changed" or "deleted".
	Change string `json:"change"`
	Size   int64  `json:"size"`
	// From a fresh sandbox, a file comes back with its Mode, in octal, and its Content, or
	// Omitted says why not. See [Cargo].
	Mode    string `json:"mode,omitempty"`
	Content []byte `json:"content,omitzero"`
	Omitted string `json:"omitted,omitempty"`
}

// A Warning is a hint from reading the code. It stops nothing.
type Warning struct {
	Kind    string `json:"kind"`
	Line    int    `json:"line"`
	Message string `json:"message"`
}

// An Output is one of a cell's outputs, in the form of a notebook's.
type Output struct {
	// Type is "stream", "display_data", "execute_result" or "error". While output
	// is followed, it may also be "clear_output" or "update_display_data".
	Type string `json:"output_type"`
	// Name is a stream's: "stdout" or "stderr".
	Name string `json:"name,omitempty"`
	Text string `json:"text,omitempty"`
	// Data holds a display's forms by MIME type.
	Data           map[string]json.RawMessage `json:"data,omitempty"`
	Metadata       json.RawMessage            `json:"metadata,omitempty"`
	ExecutionCount *int                       `json:"execution_count,omitempty"`
	DisplayID      string                     `json:"display_id,omitempty"`
	ErrorName      string                     `json:"ename,omitempty"`
	ErrorValue     string                     `json:"evalue,omitempty"`
	Traceback      []string                   `json:"traceback,omitempty"`
	// Widget is the id of the widget that this is, or is part of. While output is followed,
	// and in the history, a widget is one display, with its outputs and images in Parts.
	Widget string   `json:"widget,omitempty"`
	Parts  []Output `json:"parts,omitempty"`
	// Aside marks what a notebook would show outside this cell.
	Aside bool `json:"aside,omitempty"`
	// Wait is clear_output's: clear only when the next output comes.
	Wait bool `json:"wait,omitempty"`
	// Blob is set in a page of the history, for an output too large for it.
	Blob *Blob `json:"blob,omitempty"`
}

// A Blob stands in for something large. [Session.HistoryEntry] gives the real thing.
type Blob struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
}

// TextAs gives a display's form of a textual MIME type, or "".
func (o Output) TextAs(mimeType string) string {
	var text string
	var lines []string
	if json.Unmarshal(o.Data[mimeType], &text) != nil && json.Unmarshal(o.Data[mimeType], &lines) == nil {
		return strings.Join(lines, "")
	}
	return text
}

// Image gives a display's PNG, JPEG, GIF or WebP, or nil.
func (o Output) Image() (mimeType string, data []byte) {
	for _, mimeType := range []string{"image/png", "image/jpeg", "image/gif", "image/webp"} {
		if data, err := base64.StdEncoding.DecodeString(o.TextAs(mimeType)); err == nil && len(data) > 0 {
			return mimeType, data
		}
	}
	return "", nil
}

// Table gives the first rows of a displayed dataframe or series, or nil.
func (o Output) Table() *Table {
	table, _ := decode[Table](o.Data["application/vnd.cellblock.table+json"]) // nil says enough
	return table
}

// Figure gives the titles and labels of a matplotlib figure, or nil.
func (o Output) Figure() *Figure {
	figure, _ := decode[Figure](o.Data["application/vnd.cellblock.figure+json"]) // nil says enough
	return figure
}

// Chart gives the data that a matplotlib figure shows, or nil.
func (o Output) Chart() *Chart {
	chart, _ := decode[Chart](o.Data[ChartType]) // nil says enough
	return chart
}

// JSON gives a displayed dict, list or tuple, or whatever displays itself as JSON, or nil.
func (o Output) JSON() json.RawMessage {
	if own := o.Data["application/json"]; own != nil {
		return own
	}
	return o.Data[ValueType]
}

// A Figure is the text in a plot.
type Figure struct {
	Title string `json:"title"`
	Axes  []Axes `json:"axes"`
}

// Axes are one panel of a figure.
type Axes struct {
	Title  string   `json:"title"`
	XLabel string   `json:"xlabel"`
	YLabel string   `json:"ylabel"`
	ZLabel string   `json:"zlabel,omitempty"`
	Legend []string `json:"legend"`
}
