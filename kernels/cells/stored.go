package cells

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

// A queue is stored in two parts, so that a write costs what has changed, however long
// the queue is. Each unanswered cell has an entry in the session's table of requests,
// with the cell as it was queued, and its code and inputs in the private part. The few
// that are past their turn are in the session's record too, as they are now.

const (
	requestVersion = 1
	maxReplyBytes  = 2 << 10
)

var errUnreadable = errors.New("the cell waited while its session changed gateways, and its code can't be read here")

type requestData struct {
	Version int `json:"version"`
	*Cell
}

type privateData struct {
	Message [][]byte `json:"message"`
	Inputs  []string `json:"inputs,omitempty"`
}

// unwritten is how the table of requests differs from the queue. A queued cell
// so seldom changes that the whole table is then replaced.
type unwritten struct {
	accepted, recorded []*Cell
	isReset            bool
}

func (c *Cell) name() string { return strconv.FormatUint(c.Place, 10) }

// HasUnwritten says that the table of requests is out of date.
func (q *Queue) HasUnwritten() bool {
	return len(q.unwritten.accepted)+len(q.unwritten.recorded) > 0 || (q.unwritten.isReset && len(q.active)+q.queuedBytes > 0)
}

// Write puts the queue in a change of its session. cleaner knows the passwords that a reply may have.
func (q *Queue) Write(change *session.Change, cleaner session.Cleaner) {
	u := q.unwritten
	if q.unwritten, change.ResetRequests = (unwritten{}), u.isReset; u.isReset {
		u = unwritten{accepted: slices.Concat(q.active, q.Queued())}
	}
	if count := len(u.accepted) + len(u.recorded); count > 0 {
		change.Requests = make(map[string]*session.Request, count)
	}
	for _, c := range u.accepted {
		if c.hasRequest {
			change.Requests[c.name()] = new(c.request())
			c.isStoredAsQueued = c.isStoredAsQueued || c.Stage == Queued
		}
	}
	for _, c := range u.recorded {
		change.Requests[c.name()] = nil
	}

	var active []Cell
	for _, c := range q.active {
		if c.Reply != nil && c.briefReply == nil {
			c.briefReply = briefly(masked(c.Reply, cleaner))
		}
		active = append(active, *c)
		active[len(active)-1].Reply = c.briefReply
	}
	change.Record.Running, change.Record.HasQueue = nil, q.queuedBytes > 0
	if active != nil {
		change.Record.Running, _ = json.Marshal(active) // its one raw part is a reply, which was checked
	}
}

// Requests is the whole table of requests, for a session that leaves its gateway.
func (q *Queue) Requests() map[string]session.Request {
	requests := map[string]session.Request{}
	for _, c := range slices.Concat(q.active, q.Queued()) {
		if c.hasRequest {
			requests[c.name()] = c.request()
		}
	}
	return requests
}

func (c *Cell) request() session.Request {
	queued := *c
	queued.Reply = nil
	data, _ := json.Marshal(requestData{requestVersion, &queued}) // nothing raw is left in it
	private := c.private
	if c.private = nil; private == nil {
		private = c.encodePrivate()
	}
	return session.Request{Data: data, Private: private}
}

func (c *Cell) encodePrivate() []byte {
	data, _ := json.Marshal(privateData{c.Message.Parts(), c.Inputs}) // bytes and strings always encode
	return data
}

// masked spares the status, of which a short password may be a part.
func masked(reply json.RawMessage, cleaner session.Cleaner) json.RawMessage {
	return wire.Edit(cleaner.JSON(reply, false), map[string]any{"status": wire.Text(reply, "status")})
}

// briefly bounds a reply, which is in each write until the cell is recorded.
func briefly(reply json.RawMessage) json.RawMessage {
	if len(reply) <= maxReplyBytes {
		return reply
	}
	var count *int
	_ = json.Unmarshal(wire.Field(reply, "execution_count"), &count) // it may have none
	brief := map[string]any{"execution_count": count, "traceback": []string{}}
	for _, key := range []string{"status", "ename", "evalue"} {
		text := wire.Text(reply, key)
		brief[key] = strings.ToValidUTF8(text[:min(len(text), 256)], "")
	}
	return wire.Edit(nil, brief)
}

// Restore is the inverse of Write. Its first Write replaces the whole table. A running
// cell of an earlier release has no ID, which its owner takes from the history.
func Restore(record session.Record, requests map[string]session.Request, now time.Time) (Queue, error) {
	var active []*Cell
	if err := json.Unmarshal(record.Running, &active); err != nil && len(record.Running) > 0 {
		return Queue{}, fmt.Errorf("read the session's running cells: %w", err)
	}
	q, requests := Queue{unwritten: unwritten{isReset: true}}, maps.Clone(requests)
	for _, c := range active {
		if c.Stage == "" { // from an earlier release, which stored no more
			clear(requests) // it left the table as it found it, and may have run those cells again
			if c.Stage, c.HasBegun = Sent, true; c.Timeout > 0 {
				c.Deadline = now.Add(c.Timeout).UTC()
			}
		}
		c.takePrivate(requests[c.name()].Private)
		delete(requests, c.name())
	}
	var queued []*Cell
	for _, request := range requests {
		data := requestData{Cell: &Cell{}}
		if err := json.Unmarshal(request.Data, &data); err != nil {
			return Queue{}, fmt.Errorf("read the session's queued cells: %w", err)
		} else if data.Version > requestVersion {
			return Queue{}, fmt.Errorf("the session belongs to a newer Cellblock (version %d of a queued cell)", data.Version)
		}
		if data.Stage == Queued { // else the record is later than the table, and the cell has ended
			data.takePrivate(request.Private)
			queued = append(queued, data.Cell)
		}
	}
	slices.SortFunc(queued, func(a, b *Cell) int { return cmp.Compare(a.Place, b.Place) })
	q.active = active
	for _, c := range queued {
		q.enqueue(c)
	}
	for _, c := range q.All() {
		q.lastPlace = max(q.lastPlace, c.Place)
		if c.isStoredAsQueued = true; !c.hasRequest {
			q.Refuse(c, "KernelUnavailable", errUnreadable, now)
		}
	}
	return q, nil
}

// takePrivate leaves a cell without a request enough for its answer to find the sender.
func (c *Cell) takePrivate(private []byte) {
	var data privateData
	if json.Unmarshal(private, &data) == nil {
		if m, err := wire.FromParts(data.Message); err == nil {
			c.Message, c.Code, c.Inputs, c.hasRequest = m, wire.Text(m.Content, "code"), data.Inputs, true
			return
		}
	}
	c.Message = wire.Placeholder(c.MessageID, "execute_request", c.HeaderSession)
	c.Message.Subshell = c.Subshell
}

// Taken lists the restored cells that had their turn and may have been sent. Only the gateway that
// has the journal knows that they were not, and it calls Requeue.
func (q *Queue) Taken() []*Cell {
	return slices.DeleteFunc(slices.Clone(q.active), func(c *Cell) bool { return c.Stage != Saving })
}

// Requeue gives the Taken cells their turn again.
func (q *Queue) Requeue() {
	for _, c := range slices.Backward(q.Taken()) {
		q.requeue(c)
	}
}
