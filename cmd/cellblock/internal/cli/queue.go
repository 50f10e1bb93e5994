package cli

import (
	"cmp"
	"errors"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
)

func queueCommand() *cobra.Command {
	command := &cobra.Command{Use: "queue SESSION", Short: "List the cells that are running or wait for their turn"}
	offset := command.Flags().Uint16("offset", 0, "how many to leave out")
	return onSession(1, command, func(c *call, session *client.Session) error {
		queue, err := session.Queue(c, int(*offset))
		if err != nil {
			return err
		}
		var rows [][]string
		for _, e := range queue.Executions {
			rows = append(rows, []string{e.ID, localTime(e.Accepted), string(e.Status), strings.TrimSpace(e.Code)})
		}
		if err = c.printList(queue, []string{"ID", "ACCEPTED", "STATUS", "CODE"}, rows); len(rows) < queue.Total && !c.isJSON {
			c.note("These are %d cells of %d; see --offset.", len(rows), queue.Total)
		}
		return err
	})
}

func cancelCommand() *cobra.Command {
	command := &cobra.Command{Use: "cancel SESSION ID...", Short: "Withdraw queued cells or interrupt a running one, by the ids that `queue` lists"}
	return onSession(math.MaxInt, command, func(c *call, session *client.Session) (failures error) {
		if len(c.args) == 0 {
			return misuse("usage: %s", command.UseLine())
		}
		results, rows := []*client.Result{}, [][]string{}
		for _, id := range c.args {
			result, err := session.Execution(strings.ToLower(strings.TrimSpace(id))).Cancel(c)
			if failures = errors.Join(failures, err); err == nil {
				results, rows = append(results, result), append(rows, []string{result.ID, string(result.Status)})
			}
		}
		return cmp.Or(failures, c.printList(results, nil, rows))
	})
}
