package session

import "slices"

// AllPorts in place of a port's number stands for each port that is not open by itself.
const AllPorts = 0

// An OpenPort has a URL.
type OpenPort struct {
	Port   uint16 `json:"port"`
	Public bool   `json:"public,omitempty"`
	// Host is the Host header that the server gets, with ${PORT} and ${HOST} yet to be filled in.
	Host  string `json:"host,omitempty"`
	HTTPS bool   `json:"https,omitempty"`
	// Salt is new at each opening. The secret follows from it and the gateway's key, and is never stored.
	Salt string `json:"salt"`
}

// OpenPorts are in order of number.
type OpenPorts []OpenPort

// Own finds the entry with exactly that number.
func (ports OpenPorts) Own(port uint16) (OpenPort, bool) {
	if at := slices.IndexFunc(ports, func(open OpenPort) bool { return open.Port == port }); at >= 0 {
		return ports[at], true
	}
	return OpenPort{}, false
}

// Find says how a port is open, by itself or among all.
func (ports OpenPorts) Find(port uint16) (open OpenPort, isOpen bool) {
	if open, isOpen = ports.Own(port); !isOpen {
		open, isOpen = ports.Own(AllPorts)
	}
	open.Port = port
	return open, isOpen
}

// Without is a copy that lacks a port's entry.
func (ports OpenPorts) Without(port uint16) OpenPorts {
	return slices.DeleteFunc(slices.Clone(ports), func(open OpenPort) bool { return open.Port == port })
}

// With is a copy in which an entry replaces any of its number.
func (ports OpenPorts) With(open OpenPort) OpenPorts {
	ports = append(ports.Without(open.Port), open)
	slices.SortFunc(ports, func(a, b OpenPort) int { return int(a.Port) - int(b.Port) })
	return ports
}
