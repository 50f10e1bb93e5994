package mcp

import (
	"context"
	"fmt"

	"github.com/cellblock/cellblock/client"
)

const portsDescription = `Let the user's browser reach a server in the sandbox. The actions:
- open: get the port's private URL, to give to the user. From inside the sandbox, use localhost instead.
- list: the ports that are listening or open.
- close: end a port's URL.`

// A model can't make a port public: that is for whoever holds the token to decide.
type portArguments struct {
	Action string `json:"action"`
	Port   int    `json:"port,omitempty"`
	Target
}

func managePorts(ctx context.Context, session *client.Session, a portArguments) (*reply, error) {
	if a.Action == "list" {
		ports, err := session.Ports(ctx)
		answer := new(reply).addLine(fmt.Sprintf("Ports: %d.", len(ports)))
		for _, port := range ports {
			answer.addLine(describePort(port))
		}
		return answer, err
	}
	if a.Port < 1 || a.Port > 65535 {
		return nil, fmt.Errorf(`%s needs "port", from 1 to 65535`, a.Action)
	}
	if a.Action == "close" {
		return new(reply).addLine(fmt.Sprintf("Closed port %d. Its server was not stopped.", a.Port)), session.ClosePort(ctx, a.Port)
	}
	// One that is open stays as it is, since opening it again could make a public one private.
	ports, err := session.Ports(ctx)
	if err != nil {
		return nil, err
	}
	for _, port := range ports {
		if port.Port == a.Port && port.URL != "" {
			return new(reply).addLine(describePort(port)), nil
		}
	}
	port, err := session.OpenPort(ctx, a.Port, nil)
	if err != nil {
		return nil, err
	}
	return new(reply).addLine(describePort(*port)), nil
}

func describePort(port client.Port) string {
	state := "nothing is listening"
	if port.Listening {
		state = "listening"
	}
	switch {
	case port.URL == "":
		return fmt.Sprintf("Port %d: %s, not open", port.Port, state)
	case port.Public:
		return fmt.Sprintf("Port %d: %s, open to anyone at %s", port.Port, state, port.URL)
	}
	return fmt.Sprintf("Port %d: %s, open at %s", port.Port, state, port.URL)
}
