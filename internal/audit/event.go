// Package audit keeps an append-only, hash-chained log of what sessions did.
// It is the server's own package.
package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"
)

const maxTextBytes = 512

// A Type says what an event is about.
type Type string

// The types, with the fields that each uses besides Session, Tenant and Token.
const (
	Session    Type = "session"    // Action, Name (the profile), Detail
	Execution  Type = "execution"  // Execution, CodeHash, Outcome, Duration, CPU, MemoryBytes
	Connection Type = "connection" // Host, Port, Address, Sent, Received, Duration, Outcome, Detail
	Port       Type = "port"       // Action, Port (absent for all), Detail, Address, Sent, Received, Duration, Outcome
	File       Type = "file"       // Action, Path, Bytes, Outcome
	Command    Type = "command"    // CodeHash, Name (the program), Outcome, Duration
	Context    Type = "context"    // Action, Name (its id), CodeHash, Outcome, Duration
	Limit      Type = "limit"      // Name, Detail (its value)
	Erasure    Type = "erasure"    // Execution
	Program    Type = "program"    // Path
	Denied     Type = "denied"     // Action, Path, Detail
	Refused    Type = "refused"    // Action (the route), Address, Outcome (the status), Detail, Count (others left out before it)

	// The log writes these itself.
	lost Type = "lost" // Count
	torn Type = "torn" // Bytes, Detail (their hash)
)

// An Event is one thing that happened. Texts are cut to 512 bytes.
type Event struct {
	// Time is that of Record unless set.
	Time    time.Time `json:"time"`
	Type    Type      `json:"type"`
	Session string    `json:"session,omitempty"`
	Tenant  string    `json:"tenant,omitempty"`
	// Token is the token's name, never its secret.
	Token   string `json:"token,omitempty"`
	Action  string `json:"action,omitempty"`
	Name    string `json:"name,omitempty"`
	Outcome string `json:"outcome,omitempty"`
	Detail  string `json:"detail,omitempty"`

	Execution   uint64        `json:"execution,omitempty"`
	CodeHash    string        `json:"code_sha256,omitempty"`
	Duration    time.Duration `json:"duration_ns,omitempty"`
	CPU         time.Duration `json:"cpu_ns,omitempty"`
	MemoryBytes int64         `json:"memory_bytes,omitempty"`

	Host     string `json:"host,omitempty"`
	Port     uint16 `json:"port,omitempty"`
	Address  string `json:"address,omitempty"`
	Sent     int64  `json:"sent_bytes,omitempty"`
	Received int64  `json:"received_bytes,omitempty"`

	Path  string `json:"path,omitempty"`
	Bytes int64  `json:"bytes,omitempty"`
	Count int64  `json:"count,omitempty"`
}

// HashCode gives an Event's CodeHash.
func HashCode(code string) string { return digest([]byte(code)) }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func (e *Event) bound() {
	for _, text := range []*string{
		(*string)(&e.Type), &e.Session, &e.Tenant, &e.Token, &e.Action, &e.Name, &e.Outcome, &e.Detail, &e.CodeHash, &e.Host, &e.Address, &e.Path,
	} {
		if len(*text) > maxTextBytes {
			*text = strings.ToValidUTF8((*text)[:maxTextBytes-len("…")], "") + "…"
		}
	}
	if e.Time.IsZero() || e.Time.UTC().Year() < 0 || e.Time.UTC().Year() > 9999 { // JSON has no other years
		e.Time = time.Now()
	}
	e.Time = e.Time.UTC()
}
