package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
)

// A selection is what --label and --parent pick.
type selection struct {
	labels []string
	parent *string // nil unless given, so that an empty one is refused
}

func selectionFlags(command *cobra.Command, verb string) *selection {
	s := &selection{}
	command.Flags().StringArrayVarP(&s.labels, "label", "l", nil, verb+" sessions with this `NAME[=VALUE]`; repeatable")
	command.Flags().Func("parent", verb+" forks of this `session`", func(prefix string) error {
		s.parent = &prefix
		return nil
	})
	_ = command.RegisterFlagCompletionFunc("parent", completeSession) // the flag exists
	return s
}

func (s *selection) isGiven() bool { return len(s.labels) > 0 || s.parent != nil }

func (s *selection) options(c *call) (client.ListOptions, error) {
	o := client.ListOptions{Labels: s.labels}
	if s.parent == nil {
		return o, nil
	}
	parent, err := c.session(*s.parent)
	if err == nil {
		o.Parent = parent.ID()
	}
	return o, err
}

// deleteSelected prints the ids, since the user gave none.
func deleteSelected(c *call, s *selection) error {
	o, err := s.options(c)
	if err != nil {
		return err
	}
	deleted, err := c.gateway.DeleteSessions(c, o)
	if deleted == nil {
		return err
	}
	var rows [][]string
	for _, id := range deleted {
		rows = append(rows, []string{id})
	}
	return errors.Join(err, c.printList(deleted, nil, rows))
}
