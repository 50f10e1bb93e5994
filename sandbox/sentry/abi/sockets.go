package abi

// Options of prctl, for process 1. Their arguments are a socket's type and its local port.
const (
	// SocketOwner returns a process that has the socket open, or 0.
	SocketOwner = 0x43420201
	// WantedPort returns the port that the socket asked for, if it was led to OtherPorts, or else 0.
	WantedPort = 0x43420202
)

// OtherPorts gets the connections to any port of a stand-in address on which nothing listens.
const OtherPorts = 1

// StandIns is the part of loopback whose addresses play outside hosts.
const StandIns = "127.128.0.0/10"
