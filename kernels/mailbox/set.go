package mailbox

import (
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
)

const (
	// MaxClients bounds a Set.
	MaxClients = 256
	// PassingPrefix starts the key of a client that gave none, and so can't come back later.
	PassingPrefix = "cellblock-own-"

	maxAway  = 8
	awayTime = 24 * time.Hour
)

// A Set is the boxes of one session's clients. Its owner guards it.
type Set struct{ boxes []*Box }

// Connect gives a client the box of its key, with what an earlier connection missed.
// It gives nil if there are MaxClients already.
func (s *Set) Connect(key string) *Connection {
	if s.Prune(); len(s.boxes) >= MaxClients {
		return nil
	}
	return s.For(key).connect()
}

// Find gives the box of a key, or nil.
func (s *Set) Find(key string) *Box {
	for _, box := range s.boxes {
		if key != "" && box.key == key {
			return box
		}
	}
	return nil
}

// For finds or makes the box of a key.
func (s *Set) For(key string) *Box {
	if box := s.Find(key); box != nil {
		return box
	}
	box := &Box{key: key, left: time.Now()}
	s.boxes = append(s.boxes, box)
	return box
}

// Prune keeps the boxes of only those absent clients that left last.
func (s *Set) Prune() {
	var departures []time.Time
	for _, box := range s.boxes {
		if isPresent, left := box.presence(); !isPresent && box.canReturn() {
			departures = append(departures, left)
		}
	}
	cutoff := time.Now().Add(-awayTime)
	if len(departures) > maxAway {
		slices.SortFunc(departures, time.Time.Compare)
		cutoff = departures[len(departures)-maxAway]
	}
	s.boxes = slices.DeleteFunc(s.boxes, func(box *Box) bool {
		isPresent, left := box.presence()
		if isPresent || (box.canReturn() && !left.Before(cutoff)) {
			return false
		}
		box.close(errLeft)
		return true
	})
}

func (b *Box) canReturn() bool { return b.key != "" && !strings.HasPrefix(b.key, PassingPrefix) }

// IsEmpty says that a broadcast would reach no one.
func (s *Set) IsEmpty() bool { return len(s.boxes) == 0 }

// Broadcast puts a message in every box.
func (s *Set) Broadcast(m *wire.Message) {
	for _, box := range s.boxes {
		box.Put(m)
	}
}

// Present lists the keys of the clients that are present.
func (s *Set) Present() (keys []string) {
	for _, box := range s.boxes {
		if box.IsPresent() {
			keys = append(keys, box.key)
		}
	}
	return keys
}

// Close takes no more messages, and ends each connection once it has read what is there.
func (s *Set) Close(why error) {
	for _, box := range s.boxes {
		box.close(why)
	}
}
