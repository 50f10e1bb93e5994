package mcp

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
)

// maxLineBytes keeps one line, as of a minified file, from filling a reply.
const maxLineBytes = 2000

// readLines numbers count lines from first, or as many as fit. A count of 0 is no limit.
func readLines(text io.Reader, first, count int) (*reply, error) {
	answer, reader, offset := new(reply), bufio.NewReaderSize(text, 32<<10), 0
	for number := 1; ; number++ {
		line, size, err := nextLine(reader)
		switch {
		case err != nil:
			return nil, err
		case size == 0 && number <= first && first > 1:
			return nil, fmt.Errorf("there is no line %d: the file has %d", first, number-1)
		case size == 0:
			return answer, nil
		case number < first:
		case (count > 0 && number-first == count) || answer.text.Len() > pieceBytes-maxLineBytes:
			return answer.addLine(fmt.Sprintf("[The file goes on: read it from line %d.]", number)), nil
		case len(line) > maxLineBytes:
			line = strings.ToValidUTF8(line[:maxLineBytes], "")
			answer.addLine(fmt.Sprintf("%d\t%s[… the line goes on: read it with offset %d]", number, line, offset+len(line)))
		default:
			answer.addLine(fmt.Sprintf("%d\t%s", number, line))
		}
		offset += size
	}
}

// nextLine gives the beginning of a line, without its ending, and the size of the whole. That is 0 at the end.
func nextLine(reader *bufio.Reader) (line string, size int, err error) {
	piece, err := reader.ReadSlice('\n')
	line, size = strings.TrimSuffix(strings.TrimSuffix(string(piece), "\n"), "\r"), len(piece)
	for errors.Is(err, bufio.ErrBufferFull) {
		piece, err = reader.ReadSlice('\n')
		size += len(piece)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return line, size, err
}
