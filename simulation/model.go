package simulation

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine/fake"
	"github.com/cellblock/cellblock/session"
)

// signalTime is how long a deadline or a cancel may take to reach a kernel while all is calm.
const signalTime = 3 * time.Second

// A sessionModel is what a session's users know of it.
type sessionModel struct {
	name, id string
	// mayBeDeleted is set when a delete is asked for, and isDeleted when it is answered.
	mayBeDeleted, isDeleted bool
	isForking               bool
	notebook                *notebook
	checkpoints             []checkpoint

	// rewinding counts the operations under way that may take back what cells did, and rewound is when the last ended.
	rewinding int
	rewound   time.Time
	rollbacks int
	// Cells between these times were taken back by the latest rollback.
	undoneFrom, undoneUntil time.Time
	// lost is when its node last was.
	lost time.Time
}

type checkpoint struct {
	name string
	at   time.Time
	// isShared says that no loss of a node can take it.
	isShared bool
}

// A forking is one request for forks.
type forking struct {
	parent       *sessionModel
	count        int
	began, ended time.Time
	err          error
}

// A cellModel is one cell, as its sender and the kernels know it. Each has the same shape: it
// counts itself in the world, shows the state that it finds, and then twice leaves its mark
// in a variable, a file and its output, with a sleep between.
type cellModel struct {
	name    string
	session *sessionModel
	code    string
	timeout time.Duration
	// move, unless 0, makes it a cell of another shape, which goes forward by so many with %redo, or back with %undo.
	move int
	// ending is the command that follows the second mark, if there is one.
	ending                                   string
	isAtomic, isNotebook, isStubborn, hasKey bool

	submitted time.Time
	// isAccepted says that its sender was told that it would survive.
	isAccepted bool
	// isWithdrawn says that it was cancelled before it was sent, and isCancelled before it ended.
	isWithdrawn, isCancelled bool
	// mayRun is how often. Only a retry that was never accepted, on a node that was lost, adds to 1.
	mayRun int

	began time.Time
	// isOver says that the kernel has ended it, died in it or got its signal.
	isOver bool

	answer *answer
	// seen are the lines that it printed for its sender.
	seen []string
	// replies are the statuses that a notebook got, and crashes the times that a gateway's end could have lost the request.
	replies      []string
	crashes      int
	mayMissReply bool
}

// An answer is what someone was told of a cell's end.
type answer struct {
	at     time.Time
	id     string
	number uint64
	status session.Status
	// fate is empty unless it is known.
	fate kernels.Fate
}

func (h *history) addSession(id string) *sessionModel {
	s := &sessionModel{name: fmt.Sprint("s", len(h.sessions)+1), id: id}
	h.sessions = append(h.sessions, s)
	return s
}

func (h *history) liveSessions() []*sessionModel {
	return filter(h.sessions, func(s *sessionModel) bool { return !s.mayBeDeleted })
}

// reserve makes room for sessions that are being made, or gives it back.
func (h *history) reserve(count int) bool {
	if count > 0 && len(h.liveSessions())+h.reserved+count > maxSessions {
		return false
	}
	h.reserved += count
	return true
}

// rewind notes something that may take back what earlier cells did, until end is called.
func (s *sessionModel) rewind() (end func()) {
	s.rewinding++
	return func() { s.rewinding, s.rewound = s.rewinding-1, time.Now() }
}

// loseSession notes that a session's node is lost.
func (h *history) loseSession(id string) {
	for _, s := range filter(h.sessions, func(s *sessionModel) bool { return s.id == id }) {
		s.lost = time.Now()
	}
	for _, c := range filter(h.cells, func(c *cellModel) bool { return c.session.id == id && c.answer == nil }) {
		if c.crashes++; c.hasKey && !c.isAccepted {
			c.mayRun++
		}
		c.mayMissReply = true
	}
}

func (h *history) newCell(s *sessionModel) *cellModel {
	c := &cellModel{name: fmt.Sprint("c", len(h.cells)+1), session: s, mayRun: 1}
	h.cells = append(h.cells, c)
	return c
}

// write gives the cell its code, with middle between its marks.
func (c *cellModel) write(middle string) {
	mark := func(value string) string { return strings.ReplaceAll("set _;write _;print _", "_", c.name+" "+value) }
	c.code = strings.Join([]string{"effect " + c.name, "show", mark("a"), middle, mark("z"), c.ending}, ";")
}

func (h *history) cellOf(code string) *cellModel {
	digits, _, _ := strings.Cut(strings.TrimPrefix(code, "effect c"), ";")
	if number, err := strconv.Atoi(digits); err == nil {
		return h.cells[number-1]
	}
	return nil
}

// mayRewind says that running the cell can take back what earlier ones did.
func (c *cellModel) mayRewind() bool {
	return c.ending == "crash" || strings.HasPrefix(c.ending, "%rollback") || c.isStubborn || c.move != 0
}

// observe takes what a kernel did.
func (h *history) observe(event fake.Event) {
	c := h.cellOf(event.Code)
	if c == nil {
		return
	}
	h.logf("%s %s in %s", c.name, event.What, event.Machine)
	if c.isOver = event.What != fake.Began; c.isOver {
		return
	}
	c.began = time.Now()
	switch runs := h.world.Effects(c.name); {
	case runs > c.mayRun:
		h.failf("nothing runs twice: %s has run %d times", c.name, runs)
	case c.isWithdrawn:
		h.failf("a cancel holds: %s runs, though it was withdrawn", c.name)
	case c.timeout > 0:
		h.expectSignal(c, "a deadline holds", c.began.Add(c.timeout))
	}
}

// expectSignal fails the history if a cell runs on in peace, when it should have been interrupted.
func (h *history) expectSignal(c *cellModel, promise string, due time.Time) {
	run := max(1, h.world.Effects(c.name)) // a later one, after a lost node, has its own
	h.spawn("watch "+c.name, func(a *actor) {
		for a.until(due); !c.isOver && h.world.Effects(c.name) <= run && !c.session.mayBeDeleted && !h.faults.areChecked; a.sleep(time.Second) {
			_, k := h.find(c.session)
			if k == nil || h.faults.delays > 0 || c.began.IsZero() || time.Since(later(later(due, c.began), h.faults.calm)) < signalTime {
				continue
			}
			if view, _ := listed(k, c); view.Stage == cells.Sent { // else it has ended, or this is a retry after a lost node
				h.failf("%s: %s was to be interrupted %s ago", promise, c.name, time.Since(due))
			}
			return
		}
	})
}

func listed(k *kernels.Kernel, c *cellModel) (kernels.CellView, bool) {
	all := k.Cells()
	if at := slices.IndexFunc(all, func(view kernels.CellView) bool { return view.Code == c.code }); at >= 0 {
		return all[at], true
	}
	return kernels.CellView{}, false
}

// isRefusal says that an execution stands for a cell that could not be run. Its key may be tried again.
func isRefusal(e session.Execution) bool { return e.Status == session.StatusAborted && e.Error != nil }

// hear takes an answer, from whoever got it. All must agree.
func (h *history) hear(c *cellModel, e session.Execution, fate kernels.Fate) {
	got := &answer{at: time.Now(), id: e.ID, number: e.Number, status: e.Status, fate: fate}
	switch first := c.answer; {
	case e.Status == session.StatusRunning:
		h.failf("one answer a cell: %s is no longer waited for, and the history has it as running", c.name)
	case first == nil:
		c.answer = got
		h.reach("a cell that ends as " + string(e.Status))
	case first.id != got.id || first.number != got.number || first.status != got.status:
		h.failf("one answer a cell: %s was number %d and %s, and is now number %d and %s", c.name, first.number, first.status, got.number, got.status)
	}
}
