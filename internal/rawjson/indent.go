package rawjson

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// Indenting may add twice a value's own size, and spareBytes, down to maxLevels.
const (
	spareBytes = 1 << 20
	maxLevels  = 64
)

// An Indented is a value laid out as json.Indent does it, with a final newline, down to
// the deepest level that keeps it in proportion. What lies deeper stays on one line.
type Indented struct {
	// Size is what WriteTo writes.
	Size   int64
	data   []byte
	unit   string
	levels int
}

// Indent measures one valid value, for indenting by unit.
func Indent(data []byte, unit string) (Indented, error) {
	// added is what it costs to break up the lists and objects of each level.
	var added [maxLevels + 1]int64
	size := int64(len("\n"))
	err := eachToken(data, func(t token) {
		if size += int64(len(t.separator) + len(t.text)); t.level > maxLevels {
			return
		} else if t.separator == ":" {
			added[t.level]++
		} else if t.indent >= 0 {
			added[t.level] += int64(1 + t.indent*len(unit))
		}
	})
	levels := 0
	for room := 2*size + spareBytes; levels < maxLevels && added[levels+1] <= room; levels++ {
		size, room = size+added[levels+1], room-added[levels+1]
	}
	return Indented{size, data, unit, levels}, err
}

// WriteTo writes a piece at a time.
func (in Indented) WriteTo(w io.Writer) (int64, error) {
	out, newLine := bufio.NewWriter(w), "\n"+strings.Repeat(in.unit, in.levels)
	err := eachToken(in.data, func(t token) { // out keeps its first error for Flush
		_, _ = out.WriteString(t.separator)
		if t.level <= in.levels && t.separator == ":" {
			_ = out.WriteByte(' ')
		} else if t.level <= in.levels && t.indent >= 0 {
			_, _ = out.WriteString(newLine[:1+t.indent*len(in.unit)])
		}
		_, _ = out.Write(t.text)
	})
	_ = out.WriteByte('\n')
	if err = errors.Join(err, out.Flush()); err != nil {
		return 0, err
	}
	return in.Size, nil
}

// Compact writes one valid value without spaces, and a newline, a piece at a time.
func Compact(w io.Writer, data []byte) error {
	_, err := Indented{data: data}.WriteTo(w)
	return err
}

// Bytes is what WriteTo writes.
func (in Indented) Bytes() []byte {
	out := bytes.NewBuffer(make([]byte, 0, in.Size))
	_, _ = in.WriteTo(out) // Indent has read it without fault
	return out.Bytes()
}
