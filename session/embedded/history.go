package embedded

import (
	"bytes"
	"encoding/binary"

	bolt "go.etcd.io/bbolt"

	"github.com/cellblock/cellblock/session"
)

// A history is one session's bucket. A key is an execution's number and a tag.
type history struct {
	*writer // nil when reading
	bucket  *bolt.Bucket
}

const (
	areaTag  = 'a' // the number of slots, then the state
	finalTag = 'f'
	headTag  = 'h'
	slotTag  = 'o' // followed by the slot's index
)

func tagKey(execution uint64, tag byte) []byte { return numbered(execution, []byte{tag}) }

func slotKey(execution uint64, slot int) []byte {
	return binary.BigEndian.AppendUint32(tagKey(execution, slotTag), uint32(slot))
}

// splitValue reads a head or a slot: the key of its blob, a NUL, and its JSON.
func splitValue(stored []byte) (blobKey, data []byte) {
	blobKey, data, _ = bytes.Cut(stored, []byte{0})
	return blobKey, data
}

// set replaces a head or a slot. An empty value removes it.
func (h history) set(key []byte, value session.Value) {
	if old, _ := splitValue(h.bucket.Get(key)); string(old) != value.Blob {
		h.discard(string(old))
	}
	if len(value.JSON) == 0 {
		h.check(h.bucket.Delete(key))
	} else {
		h.check(h.bucket.Put(key, append([]byte(value.Blob+"\x00"), value.JSON...)))
	}
}

func (h history) write(e session.StoredExecution) {
	if h.bucket.Get(tagKey(e.Number, finalTag)) != nil {
		h.discardAll(e)
		return
	}
	for slot := int(number(h.bucket.Get(tagKey(e.Number, areaTag)))) - 1; slot >= e.Length; slot-- {
		h.set(slotKey(e.Number, slot), session.Value{})
	}
	h.check(h.bucket.Put(tagKey(e.Number, areaTag), numbered(uint64(e.Length), e.State)))
	if len(e.Head.JSON) > 0 {
		h.set(tagKey(e.Number, headTag), e.Head)
	}
	for _, slot := range e.Slots {
		h.set(slotKey(e.Number, slot.Index), slot.Value)
	}
	if e.Final {
		h.check(h.bucket.Put(tagKey(e.Number, finalTag), []byte{1}))
	}
}

func (h history) read(w session.Window) (found []session.StoredExecution) {
	room := w.Bytes
	get := func(key []byte) session.Value {
		_, data := splitValue(h.bucket.Get(key))
		room -= len(data)
		return session.Value{JSON: bytes.Clone(data)}
	}
	for i, slot := 0, w.FirstSlot; i < w.Count && room > 0; i, slot = i+1, 0 {
		e := session.StoredExecution{Number: w.Number(i)}
		if e.Head = get(tagKey(e.Number, headTag)); e.Head.JSON == nil {
			continue
		}
		area := h.bucket.Get(tagKey(e.Number, areaTag))
		e.Length, e.State = int(number(area)), bytes.Clone(area[8:])
		for ; slot < e.Length && room > 0; slot++ {
			if value := get(slotKey(e.Number, slot)); value.JSON != nil {
				e.Slots = append(e.Slots, session.StoredSlot{Index: slot, Value: value})
			}
		}
		found = append(found, e)
	}
	return found
}
