package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

// printList prints value as JSON, or else rows in columns. Every cell is made inert.
func (c *call) printList(value any, heading []string, rows [][]string) error {
	if c.isJSON {
		return c.printJSON(value)
	}
	if heading != nil {
		rows = append([][]string{heading}, rows...)
	}
	table := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = render.Line(cell, 80)
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t")) // Flush reports it
	}
	return table.Flush()
}

func localTime(at time.Time) string { return at.Local().Format(time.DateTime) }

func milliseconds(ms float64) string {
	return time.Duration(ms * float64(time.Millisecond)).Round(time.Millisecond).String()
}

func tuningText(tuning *client.Tuning) string {
	switch {
	case tuning == nil:
		return ""
	case tuning.On:
		return "on"
	}
	return "off: " + tuning.Reason
}

func lsCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls [SESSION:FOLDER]", Short: "List sessions, or a session's files", ValidArgsFunction: completePlace}
	selection := selectionFlags(command, "only")
	onlyIDs := command.Flags().BoolP("quiet", "q", false, "print only the sessions' ids")
	return onGateway(0, 1, command, func(c *call) error {
		if len(c.args) == 1 {
			return listFiles(c, c.args[0])
		}
		o, err := selection.options(c)
		if err != nil {
			return err
		}
		infos, err := c.gateway.List(c, &o)
		if err != nil {
			return err
		}
		slices.SortFunc(infos, func(a, b client.SessionInfo) int { return a.Created.Compare(b.Created) })
		heading, rows := []string{"ID", "STATE", "IMAGE", "CELLS", "MEMORY", "LAST USED", "LABELS", "TUNING"}, [][]string{}
		for _, info := range infos {
			row := []string{info.ID, string(info.State), info.Image, fmt.Sprint(info.Executions), render.Bytes(info.Usage.MemoryBytes), localTime(info.LastActivity), render.Labels(info.Labels), tuningText(info.Tuning)}
			if *onlyIDs {
				row = row[:1]
			}
			rows = append(rows, row)
		}
		if *onlyIDs {
			heading = nil
		}
		return c.printList(infos, heading, rows)
	})
}

func listFiles(c *call, place string) error {
	prefix, folder, _ := strings.Cut(place, ":")
	session, err := c.session(prefix)
	if err != nil {
		return err
	}
	listing, err := session.ListFiles(c, folder, nil)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, file := range listing.Entries {
		if file.IsDir() {
			file.Name += "/"
		}
		rows = append(rows, []string{file.Mode, render.Bytes(file.Size), localTime(file.Modified), file.Name})
	}
	if listing.Truncated {
		c.note("Only the first %d are listed.", len(rows))
	}
	return c.printList(listing, []string{"MODE", "SIZE", "MODIFIED", "NAME"}, rows)
}

func listCheckpoints(c *call, session *client.Session) error {
	points, err := session.Checkpoints(c)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, point := range points {
		name := point.Name
		if point.FormerName != "" {
			name = "(was " + point.FormerName + ")"
		}
		rows = append(rows, []string{point.ID, name, fmt.Sprint(point.Execution), render.Bytes(point.Bytes), localTime(point.Created)})
	}
	return c.printList(points, []string{"ID", "NAME", "AFTER CELL", "SIZE", "CREATED"}, rows)
}

func varsCommand() *cobra.Command {
	var page client.PageOptions
	command := &cobra.Command{Use: "vars SESSION [NAME]", Short: "List a session's variables, or show one; a table comes as rows"}
	command.Flags().IntVar(&page.Offset, "offset", 0, "a table's first `row`, from 0")
	command.Flags().IntVarP(&page.Limit, "rows", "n", 100, "how many rows of a table")
	isCSV := command.Flags().Bool("csv", false, "print a table as CSV")
	return onSession(2, command, func(c *call, session *client.Session) error {
		switch {
		case *isCSV && (c.isJSON || len(c.args) == 0):
			return misuse("--csv needs a variable's name, and excludes --json")
		case len(c.args) == 0:
			list, err := session.VariableList(c)
			if err != nil {
				return err
			}
			if err = printVariables(c, list.Variables, list.Variables...); list.Unlisted != "" {
				c.note("%s", list.Unlisted)
			}
			return err
		case *isCSV:
			data, err := session.TableCSV(c, c.args[0], &page)
			if err == nil {
				_, err = forScreen(c.stdout).Write(data)
			}
			return err
		}
		variable, err := session.Variable(c, c.args[0], &page)
		if err != nil {
			return err
		}
		if variable.Table == nil {
			return printVariables(c, variable, *variable)
		}
		columns, rows := render.Table(variable.Table)
		var heading []string
		for _, column := range columns {
			heading = append(heading, column.Name)
		}
		if err = c.printList(variable, heading, rows); variable.Table.Truncated.Rows && !c.isJSON {
			c.note("These are %d rows of %s; see --offset and --rows.", len(rows), render.Shape(variable.Table.Shape))
		}
		return err
	})
}

func printVariables(c *call, value any, variables ...client.Variable) error {
	var rows [][]string
	for _, v := range variables {
		rows = append(rows, []string{v.Name, render.Type(v), render.Bytes(v.Size), v.Preview})
	}
	return c.printList(value, []string{"NAME", "TYPE", "SIZE", "VALUE"}, rows)
}

func historyCommand() *cobra.Command {
	command := &cobra.Command{Use: "history SESSION [NUMBER]", Short: "List what a session has run, or show one execution with its outputs"}
	last := command.Flags().UintP("last", "n", 100, "how many of the newest to list; 0 for all")
	return onSession(2, command, func(c *call, session *client.Session) error {
		if len(c.args) == 1 {
			return showExecution(c, session, c.args[0])
		}
		entries := []client.HistoryEntry{}
		for entry, err := range session.History(c, &client.HistoryOptions{NewestFirst: true}) {
			if err != nil {
				return err
			}
			if entries = append(entries, entry); uint(len(entries)) == *last {
				break
			}
		}
		slices.Reverse(entries)
		var rows [][]string
		for _, entry := range entries {
			status, code := string(entry.Status), strings.TrimSpace(entry.Code)
			if entry.Undone {
				status += ", undone"
			}
			if entry.Undoable {
				status += ", undoable"
			}
			if entry.Erased {
				code = "(erased)"
			}
			rows = append(rows, []string{fmt.Sprint(entry.Number), localTime(entry.Started), status, milliseconds(entry.DurationMS), code})
		}
		return c.printList(entries, []string{"NUMBER", "STARTED", "STATUS", "TOOK", "CODE"}, rows)
	})
}

func showExecution(c *call, session *client.Session, text string) error {
	number, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return misuse("an execution's number is a whole number, not %.40q", text)
	}
	entry, err := session.HistoryEntry(c, number)
	if err != nil {
		return err
	}
	if c.isJSON {
		return c.printJSON(entry)
	}
	shown := fmt.Sprintf("%s\n--- %s in %s\n", strings.TrimRight(entry.Code, "\n"), entry.Status, milliseconds(entry.DurationMS))
	for _, output := range entry.Outputs {
		shown += outputText(output)
	}
	_, err = fmt.Fprint(c.stdout, render.Inert(render.WithoutColours(shown), "\n\t"))
	return err
}

func exportCommand() *cobra.Command {
	command := &cobra.Command{Use: "export SESSION", Short: "Write a session's history as a notebook"}
	output := command.Flags().StringP("output", "o", "", "`file` to write, in place of standard output")
	return onSession(1, command, func(c *call, session *client.Session) error {
		notebook, err := session.ExportNotebook(c)
		if err != nil {
			return err
		}
		return c.saveNotebook(cmp.Or(*output, "-"), notebook)
	})
}
