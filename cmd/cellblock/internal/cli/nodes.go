package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
)

func nodesCommand() *cobra.Command {
	return onGateway(0, 0, &cobra.Command{Use: "nodes", Short: "List the cluster's nodes"}, func(c *call) error {
		nodes, err := c.gateway.Nodes(c)
		if err != nil {
			return err
		}
		var rows [][]string
		for _, n := range nodes {
			state := "ready"
			if n.Draining {
				state = "draining"
			} else if n.Full {
				state = "full"
			}
			memory := fmt.Sprintf("%d of %d MiB", n.MemoryBytes>>20, n.CapacityBytes>>20)
			rows = append(rows, []string{cmp.Or(n.Name, "-"), n.Host, cmp.Or(n.Address, "-"), n.Version, state, fmt.Sprint(n.Sessions), memory})
		}
		return c.printList(nodes, []string{"NAME", "HOST", "ADDRESS", "VERSION", "STATE", "SESSIONS", "MEMORY"}, rows)
	})
}

func drainCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "drain", Short: "Move a node's sessions, with their memory, to the other nodes",
		Long: "Move the sessions of the node at --url to the other nodes, and wait until none is left.\nThe node then only relays requests, until it is restarted.",
	}
	return onGateway(0, 0, command, func(c *call) error { return c.gateway.Drain(c) })
}
