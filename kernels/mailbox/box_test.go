package mailbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/internal/wire"
)

// Whatever a client does, it gets messages in order, every reply, and a notice
// that accounts for each output that it doesn't get. Memory stays bounded.
func TestAMailboxLosesNothingSilently(t *testing.T) {
	payload := make([]byte, 6<<20)
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		box := &Box{}
		client := box.connect()
		sent, replies, last, noted, got := 0, 0, -1, 0, 0
		read := func() bool {
			m, _, err := client.poll()
			var number int
			switch {
			case m == nil || err != nil:
				return false
			case strings.Contains(string(m.Content), "left out"):
				_, _ = fmt.Sscanf(wire.Text(m.Content, "text"), "[Cellblock] %d", &number)
				noted += number
			default:
				if _, _ = fmt.Sscan(m.ID, &number); number < last {
					t.Fatalf("seed %d: message %d came after %d", seed, number, last)
				}
				if number > last {
					if got++; m.Channel == wire.Shell {
						replies--
					}
				}
				last = number
			}
			return true
		}
		for range 1000 {
			switch choice := random.IntN(100); {
			case choice < 70:
				m := &wire.Message{Channel: wire.IOPub, Type: "stream", ID: fmt.Sprint(sent), ParentID: fmt.Sprint(sent / 9), Parent: []byte("{}")}
				if sent++; choice < 7 {
					m.Channel = wire.Shell
					replies++
				} else {
					m.Buffers = [][]byte{payload[:random.IntN(len(payload))]}
				}
				box.Put(m)
			case choice < 97:
				read()
			case choice < 99:
				client.Close()
			default:
				client = box.connect()
			}
			if box.bytes > connectedBytes {
				t.Fatalf("seed %d: the mailbox holds %d bytes", seed, box.bytes)
			}
		}
		for client = box.connect(); read(); {
		}
		if replies != 0 || got+noted < sent || noted == 0 || box.bytes != 0 {
			t.Fatalf("seed %d: of %d messages %d came and %d were noted; %d replies are missing; %d bytes remain", seed, sent, got, noted, replies, box.bytes)
		}
	}
}

func TestAClientIsCutOffWhenEvenRepliesPileUp(t *testing.T) {
	box := &Box{}
	client := box.connect()
	reply := &wire.Message{Channel: wire.Shell, Content: make([]byte, 8<<20)}
	for range 17 {
		box.Put(reply)
	}
	if _, _, err := client.poll(); !errors.Is(err, ErrTooSlow) {
		t.Fatalf("the connection: %v", err)
	}
	if m, _, _ := box.connect().poll(); !strings.Contains(string(m.Content), "left out") || box.bytes > awayBytes {
		t.Fatalf("on return: %.100s, with %d bytes held", m.Content, box.bytes)
	}
}

func TestUnreadMessagesFollowTheClientsThatCanComeBack(t *testing.T) {
	var before, after Set
	moving, passing := before.Connect("moving"), before.Connect(PassingPrefix+"1")
	moving.OnMove = func() { moving.Box.Put(wire.New(wire.Shell, "last", "", nil, struct{}{})) }
	before.Connect("away").Close()
	passing.Close()
	before.Broadcast(wire.New(wire.IOPub, "first", "", nil, struct{}{}))
	before.SendAway(errLeft)
	after.Restore(before.TakeUnread())
	for key, want := range map[string]string{"moving": "first last ", "away": "first ", PassingPrefix + "1": ""} {
		got, c := "", after.Connect(key)
		for m, _, _ := c.poll(); m != nil; m, _, _ = c.poll() {
			got += m.Type + " "
		}
		if got != want {
			t.Errorf("%s reads %q, want %q", key, got, want)
		}
	}
}
