package api

import (
	"encoding/base64"
	"fmt"
	"math"
	"net/http"
	"unicode/utf8"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/commands"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const (
	defaultCommandOutputBytes = 1 << 20
	maxCommandOutputBytes     = 16 << 20
)

var commandStreamNames = map[link.Stream]string{link.Stdout: "stdout", link.Stderr: "stderr"}

func commandOutput(w http.ResponseWriter, c *sandboxCall) error {
	if last := c.Header.Get("Last-Event-ID"); last != "" {
		c.query.Set("offset", last)
	}
	offset, waits := c.number("offset", 0, 0, math.MaxInt64), c.flag("wait")
	answer := c.commandAnswer(w, wantsEvents(c.Request), c.query.Get("encoding"), c.number("max_output_bytes", defaultCommandOutputBytes, 0, maxCommandOutputBytes))
	answer.hold = budget.Of(c.Context())
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	command, err := sandbox.Command(c.Context(), c.PathValue("command"))
	if err != nil {
		return err
	}
	c.release()
	return answer.give(command, offset, func(reading *remote.Reading) (link.Command, error) {
		reading.Follow = waits || answer.isEvents
		return commands.Read(c.Context(), c.k, reading, waits || !answer.isEvents)
	})
}

// A commandAnswer gives a command's output as one JSON value, or as events.
type commandAnswer struct {
	w                  http.ResponseWriter
	isEvents, isBase64 bool
	limit              int
	// hold is set for a reader, of which a command can have any number.
	hold *budget.Hold
}

type commandReader func(*remote.Reading) (link.Command, error)

func (c *sandboxCall) commandAnswer(w http.ResponseWriter, isEvents bool, encoding string, limit int64) *commandAnswer {
	c.require(encoding == "" || encoding == "text" || encoding == "base64", "encoding must be text or base64, not %.40q", encoding)
	return &commandAnswer{w: w, isEvents: isEvents, isBase64: encoding == "base64", limit: int(limit)}
}

func (a *commandAnswer) encode(data []byte) string {
	if a.isBase64 {
		return base64.StdEncoding.EncodeToString(data)
	}
	return string(data)
}

// unfinished is how many bytes at the end of data are only part of a character.
func (a *commandAnswer) unfinished(data []byte) int {
	for n := 1; n < utf8.UTFMax && n <= len(data) && !a.isBase64; n++ {
		if rest := data[len(data)-n:]; utf8.RuneStart(rest[0]) && !utf8.FullRune(rest) {
			return n
		}
	}
	return 0
}

func (a *commandAnswer) give(command link.Command, offset int64, read commandReader) error {
	reading := &remote.Reading{ID: command.ID, Offset: offset}
	if a.isEvents {
		a.giveEvents(command, reading, read)
		return nil
	}
	var kept [link.Stderr + 1]headAndTail
	var last link.Output
	var lost int64
	reading.Take = func(piece link.Output, dropped int64) error {
		kept[piece.Stream].add(piece.Data, a.limit)
		last, lost = piece, lost+dropped
		if a.hold == nil {
			return nil
		}
		_, err := a.hold.Cover(min(kept[link.Stdout].total, int64(a.limit)) + min(kept[link.Stderr].total, int64(a.limit)))
		return err
	}
	command, err := read(reading)
	if err != nil {
		return err
	}
	if n := a.unfinished(last.Data); command.Exit == nil && kept[last.Stream].takeBack(n) {
		reading.Offset -= int64(n) // the next read has the whole character
	}
	stdout, stdoutOmitted := a.join(kept[link.Stdout])
	stderr, stderrOmitted := a.join(kept[link.Stderr])
	model := describeCommand(command)
	return web.WriteJSON(a.w, http.StatusOK, struct {
		client.CommandResult
		ExitCode   *int  `json:"exit_code"`
		Written    int64 `json:"output_bytes"`
		Dropped    int64 `json:"dropped_bytes"`
		NextOffset int64 `json:"next_offset"`
	}{
		client.CommandResult{CommandInfo: model.CommandInfo, Stdout: stdout, Stderr: stderr, Truncated: stdoutOmitted+stderrOmitted+lost > 0},
		model.ExitCode, model.Written, lost, reading.Offset,
	})
}

// A headAndTail keeps half of its limit from each end of a stream.
type headAndTail struct {
	head, tail []byte
	total      int64
}

func (h *headAndTail) add(data []byte, limit int) {
	n := min(len(data), limit/2-len(h.head))
	h.head, h.tail, h.total = append(h.head, data[:n]...), append(h.tail, data[n:]...), h.total+int64(len(data))
	h.tail = h.tail[max(0, len(h.tail)-(limit-limit/2)):]
}

func (h *headAndTail) takeBack(n int) bool {
	end := &h.tail
	if h.total == int64(len(h.head)) {
		end = &h.head
	}
	if len(*end) < n {
		return false
	}
	*end, h.total = (*end)[:len(*end)-n], h.total-int64(n)
	return true
}

func (a *commandAnswer) join(h headAndTail) (text string, omitted int64) {
	if omitted = h.total - int64(len(h.head)+len(h.tail)); omitted == 0 || a.isBase64 {
		return a.encode(append(h.head, h.tail...)), omitted
	}
	head, tail := h.head[:len(h.head)-a.unfinished(h.head)], h.tail
	for len(tail) > 0 && !utf8.RuneStart(tail[0]) && len(h.tail)-len(tail) < utf8.UTFMax-1 {
		tail = tail[1:]
	}
	omitted = h.total - int64(len(head)+len(tail))
	return fmt.Sprintf("%s\n[… %d bytes left out …]\n%s", head, omitted, tail), omitted
}

// giveEvents always ends with exit or error, unless the client has left. An
// event's id is the offset to resume from.
func (a *commandAnswer) giveEvents(command link.Command, reading *remote.Reading, read commandReader) {
	events := openEventStream(a.w)
	defer events.close()
	sendText := func(stream link.Stream, offset int64, data []byte) {
		if len(data) > 0 {
			events.send(commandStreamNames[stream], uint64(offset), map[string]string{"text": a.encode(data)})
		}
	}
	events.send("start", uint64(reading.Offset), describeCommand(command))
	_ = events.flush() // a client that has left ends the request's context
	var held [link.Stderr + 1][]byte
	reading.Take = func(piece link.Output, dropped int64) error {
		if dropped > 0 {
			clear(held[:])
			events.send("gap", uint64(piece.Offset), map[string]int64{"dropped_bytes": dropped})
		}
		data := append(held[piece.Stream], piece.Data...)
		whole := len(data) - a.unfinished(data)
		held[piece.Stream] = data[whole:]
		sendText(piece.Stream, reading.Offset-int64(len(data)-whole), data[:whole])
		return events.flush()
	}
	command, err := read(reading)
	if err != nil {
		events.fail(sandboxError(err))
		return
	}
	for stream, rest := range held {
		sendText(link.Stream(stream), reading.Offset, rest)
	}
	events.send("exit", uint64(reading.Offset), describeCommand(command))
}
