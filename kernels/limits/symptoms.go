package limits

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/wire"
)

const noSpace = "No space left on device"

// symptoms are how the limits that the sandbox enforces look from inside it.
var symptoms = []struct {
	signs      []string
	name, text string
	value      func(*policy.Limits) any
}{
	{[]string{noSpace}, "disk", "The session's limit on disk is %v.", func(l *policy.Limits) any { return l.DiskBytes }},
	{[]string{"File too large", "File size limit exceeded"}, "file_size", "The session's limit on file size is %v.", func(l *policy.Limits) any { return l.FileBytes }},
	{[]string{"Too many open files"}, "open_files", "The session's limit on open files is %v for each process.", func(l *policy.Limits) any { return l.OpenFiles }},
	{
		[]string{"Resource temporarily unavailable", "can't start new thread", "Cannot fork"}, "processes",
		"The session's limit on processes is %v, threads included.", func(l *policy.Limits) any { return l.Processes },
	},
}

// lockWords are in a traceback of Python's own calls, and in the errors of HDF5 and DuckDB.
var lockWords = regexp.MustCompile(`flock|lockf|SETLK|lock (on )?file`)

// memorySigns are how languages and libraries report an allocation that was refused.
var memorySigns = []string{"MemoryError", "Cannot allocate memory", "cannot allocate vector", "can't allocate memory", "bad_alloc", "allocation failed"}

// ShowsLackOfMemory reports whether a text tells of one.
func ShowsLackOfMemory(text []byte) bool {
	has := func(sign string) bool { return bytes.Contains(text, []byte(sign)) }
	return slices.ContainsFunc(memorySigns, has) && !has("CUDA out of memory") // that is a GPU's own
}

// A Diagnosis is what may be behind an error that the kernel shows.
type Diagnosis struct {
	// LacksMemory is for a process beside the kernel, whose error is at most in its output.
	LacksMemory bool
	// LacksSpace is also what a full disk of the host looks like, and then the Hits mean nothing.
	LacksSpace bool
	Hits       []*Hit
}

// Diagnose reads any of a kernel's iopub messages.
func Diagnose(l *policy.Limits, m *wire.Message) (d Diagnosis) {
	text := []byte(m.Content)
	switch {
	case m.Type == "error":
		text = wire.Field(m.Content, "evalue") // the traceback quotes code, which may say anything
	case m.Type == "stream" && len(text) <= 1<<10:
		d.LacksMemory = ShowsLackOfMemory(text)
	default:
		return d
	}
	has := func(sign string) bool { return bytes.Contains(text, []byte(sign)) }
	d.LacksSpace = has(noSpace)
	for _, symptom := range symptoms {
		// A busy lock gives the same EAGAIN as the limit on processes.
		if slices.ContainsFunc(symptom.signs, has) && (symptom.name != "processes" || !lockWords.Match(m.Content)) {
			if value := symptom.value(l); value != policy.Size(0) && value != int64(0) {
				d.Hits = append(d.Hits, hit(symptom.name, value, symptom.text))
			}
		}
	}
	return d
}
