package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/rawjson"
)

func runCommand() *cobra.Command {
	var o client.NotebookOptions
	command := &cobra.Command{
		Use: "run NOTEBOOK", Short: "Run a notebook, and save it with its outputs",
		Example:           "  cellblock run report.ipynb -p year=2026 -p region=north -o north.ipynb\n  cellblock run report.ipynb --with sales.csv --with data",
		ValidArgsFunction: cobra.FixedCompletions([]string{"ipynb"}, cobra.ShellCompDirectiveFilterFileExt),
	}
	flags, prefix := command.Flags(), sessionFlag(command, "`session` to run in, in place of a fresh one")
	parameters := flags.StringArrayP("parameter", "p", nil, "`NAME=VALUE`, where a value that isn't JSON is text; repeatable")
	output := flags.StringP("output", "o", "", "`file` to write, or - for standard output (default NOTEBOOK with .out before its extension)")
	isQuiet := flags.BoolP("quiet", "q", false, "show no progress")
	flags.StringVar(&o.Image, "image", "", "`image` to run on (default: the notebook's kernel)")
	flags.StringVar(&o.Profile, "profile", "", "`profile` of the fresh sandbox")
	flags.DurationVarP(&o.Timeout, "timeout", "t", 0, "time for each cell (default 30s)")
	flags.BoolVar(&o.AllowErrors, "allow-errors", false, "go on after a cell that raises")
	files := addFileFlags(command)
	return onGateway(1, 1, command, func(c *call) error {
		notebook, err := c.readInput(c.args[0])
		if err == nil {
			o.Parameters, err = readParameters(*parameters)
		}
		if err != nil {
			return err
		}
		target := cmp.Or(*output, outputNameOf(c.args[0]))
		if err := checkWritable(target); err != nil {
			return err
		}
		o.OnProgress = func(p client.Progress) {
			if !*isQuiet && p.Status != client.StatusRunning {
				c.note("[%d/%d] %s in %s", p.Cell, p.Total, p.Status, milliseconds(p.DurationMS))
			}
		}
		session, err := c.optionalSession(*prefix)
		if err != nil {
			return err
		}
		x, err := c.beginTransfer(files, session, filepath.Dir(c.args[0]), folderNameOf(target))
		if err != nil {
			return err
		}
		defer x.close()
		start := c.gateway.RunNotebook
		if o.Cargo = x.cargo; session != nil {
			start = session.RunNotebook
		}
		// The gateway's answer is strict JSON, and the saved file is to have its NaNs again.
		notebook, restore := rawjson.QuoteNonFinite(notebook)
		run, err := start(c, notebook, &o)
		if err != nil {
			return err
		}
		return cmp.Or(x.reportRun(run, restore, target), exitFor(run.Status))
	})
}

func outputNameOf(input string) string {
	if input == "-" {
		return input
	}
	return strings.TrimSuffix(input, filepath.Ext(input)) + ".out.ipynb"
}

// folderNameOf puts a run's files beside its saved notebook, unless that goes to a stream.
func folderNameOf(target string) string {
	if info, err := os.Lstat(target); target == "-" || (err == nil && !info.Mode().IsRegular() && filepath.Ext(target) == "") {
		return defaultFolder
	}
	return strings.TrimSuffix(target, filepath.Ext(target)) + "-files"
}

// checkWritable finds out before a long run that its result could not be saved.
func checkWritable(target string) error {
	info, err := os.Stat(target)
	switch {
	case target == "-" || (err == nil && !info.IsDir()):
		return nil
	case err == nil:
		return misuse("%s is a folder", target)
	}
	probe, err := os.OpenFile(target, os.O_CREATE|os.O_WRONLY|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	return cmp.Or(probe.Close(), os.Remove(target))
}

func readParameters(pairs []string) (map[string]any, error) {
	texts, err := namedValues("parameter", pairs)
	parameters := map[string]any{}
	for name, text := range texts {
		// As Python spells them, since papermill takes them so.
		literal := cmp.Or(map[string]string{"True": "true", "False": "false", "None": "null"}[text], text)
		if parameters[name] = text; json.Valid([]byte(literal)) {
			parameters[name] = json.RawMessage(literal)
		}
	}
	return parameters, err
}

// reportRun saves the notebook and the files, each even if the other fails.
func (x *transfer) reportRun(run *client.NotebookRun, restore func([]byte) []byte, target string) (err error) {
	if failure := run.Error; failure != nil && !x.isJSON {
		x.note("%s", cmp.Or(strings.Join(failure.Traceback, "\n"), failure.Name+": "+failure.Value))
	}
	if run.Note != "" && !x.isJSON {
		x.note("%s", run.Note)
	}
	outputs, notebook := errorsAndStreams(run.Notebook), restore(run.Notebook)
	if x.isJSON && target == "-" {
		run.Notebook = rawjson.Finite(notebook)
	} else {
		run.Notebook, err = nil, x.saveNotebook(target, notebook)
	}
	folder, filesErr := x.finish(run.Files, run.FilesTruncated, outputs)
	if err == nil && x.isJSON {
		err = x.printJSON(struct {
			*client.NotebookRun
			Folder string `json:"folder,omitempty"`
		}{run, folder})
	}
	return cmp.Or(err, filesErr)
}

// saveNotebook indents as Jupyter does, so that version control sees few changes.
func (c *call) saveNotebook(target string, notebook []byte) error {
	notebook, restore := rawjson.QuoteNonFinite(notebook)
	file, err := rawjson.Indent(notebook, " ")
	if err != nil {
		return err
	}
	text := bytes.NewReader(restore(file.Bytes()))
	if target == "-" {
		_, err := text.WriteTo(forScreen(c.stdout))
		return err
	}
	if err := saveFile(target, text, 0o666); err != nil {
		return err
	}
	c.note("Wrote %s", target)
	return nil
}
