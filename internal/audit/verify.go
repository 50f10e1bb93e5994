package audit

import (
	"bufio"
	"errors"
	"fmt"
	"os"
)

// A Report describes a chain that holds.
type Report struct {
	// First is the number of the first record. Above 1, earlier ones were not given.
	First uint64
	// Head is the last record. Only a copy of it, kept elsewhere, shows that the log's end was cut.
	Head Head
	// Lost counts the events that the log says it had no room for.
	Lost int64
	// Torn counts the half-written lines that the log says a crash left.
	Torn int
}

func (r Report) String() string {
	if r.First == 0 {
		return "The log is empty."
	}
	return fmt.Sprintf("Records %d to %d are intact; %d events lost, %d lines torn.\nHead: %s", r.First, r.Head.Seq, r.Lost, r.Torn, r.Head.Hash)
}

// A BadLine is where a chain breaks.
type BadLine struct {
	Path   string
	Line   int
	Reason error
}

func (b *BadLine) Error() string { return fmt.Sprintf("%s, line %d: %v", b.Path, b.Line, b.Reason) }

// Verify checks files, oldest first, as one chain. The error for a break is a
// *BadLine, and the report then covers what came before it. If earlier is not
// empty, it is a head hash noted before, which the chain must still hold.
func Verify(earlier string, paths ...string) (Report, error) {
	v := verifier{wanted: earlier}
	for _, path := range paths {
		if err := v.readFile(path); err != nil {
			return v.Report, err
		}
	}
	if v.suspect != nil {
		return v.Report, v.suspect
	}
	if v.wanted != "" {
		return v.Report, fmt.Errorf("no record has the hash %.64s: the log was cut short or rewritten", earlier)
	}
	return v.Report, nil
}

type verifier struct {
	Report
	wanted string
	// Bad lines are excused if the next record is the log's own note of just those.
	suspect *BadLine
	scraps  []byte
}

func (v *verifier) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, tailBytes)
	number := 1
	for ; lines.Scan(); number++ {
		if bad := v.take(lines.Bytes(), BadLine{Path: path, Line: number}); bad != nil {
			return bad
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return &BadLine{Path: path, Line: number, Reason: errors.New("it is too long to be an audit record")}
	}
	return lines.Err()
}

func (v *verifier) take(line []byte, here BadLine) *BadLine {
	e, err := parseLine(line)
	if here.Reason = err; err != nil {
		if v.suspect == nil {
			v.suspect = &here
		}
		if v.scraps = append(v.scraps, trimLine(line)...); len(v.scraps) > tailBytes {
			return v.suspect
		}
		return nil
	}
	if v.suspect != nil && (e.Type != torn || e.Detail != digest(v.scraps)) {
		return v.suspect
	}
	v.suspect, v.scraps = nil, nil
	if v.First == 0 {
		v.First = e.Seq
	} else if e.Seq != v.Head.Seq+1 || e.Prev != v.Head.Hash {
		here.Reason = fmt.Errorf("record %d does not follow from record %d before it", e.Seq, v.Head.Seq)
		return &here
	}
	v.Head = Head{Seq: e.Seq, Hash: e.Hash}
	if v.wanted == e.Hash {
		v.wanted = ""
	}
	switch e.Type {
	case lost:
		v.Lost += e.Count
	case torn:
		v.Torn++
	}
	return nil
}
