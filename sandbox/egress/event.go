package egress

import (
	"net/netip"
	"time"
)

// A Verdict says how a connection fared.
type Verdict string

// The verdicts.
const (
	Allowed  Verdict = "allowed"
	Replayed Verdict = "replayed"
	// NotAllowed means that no rule has the host and port.
	NotAllowed Verdict = "not_allowed"
	// BadAddress means that an allowed host has no address that may be dialled.
	BadAddress Verdict = "bad_address"
	OverLimit  Verdict = "over_limit"
	// Cut means that narrowed rules ended an open connection.
	Cut Verdict = "cut"
	// NotRecorded means that a replay lacks the exchange, or a recording can't take it.
	NotRecorded Verdict = "not_recorded"
	// Failed means that an allowed host could not be reached.
	Failed Verdict = "failed"
)

// An Event tells of one connection, or of a refused look-up, whose Port is 0.
type Event struct {
	Host string
	Port uint16
	// Address is the one dialled, if any.
	Address netip.Addr
	// Sent and Received count bytes as the sandbox saw them.
	Sent, Received int64
	Duration       time.Duration
	Verdict        Verdict
	// Reason is the Refusal's message, if there was one.
	Reason string
}

// A Refusal tells the user why a look-up, a connection or a request failed.
type Refusal struct {
	Host    string
	Port    uint16
	Verdict Verdict
	// Rule is what to give --allow, if that would help.
	Rule    string
	Message string
	// LacksPort marks a refused look-up whose port is unknown, and so missing from Rule.
	LacksPort bool
}

func (r *Refusal) Error() string { return r.Message }
