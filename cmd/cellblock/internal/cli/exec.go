package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
	"github.com/cellblock/cellblock/internal/textfile"
)

// maxInputBytes is more than a gateway takes as code or as a notebook.
const maxInputBytes = 64 << 20

func execCommand() *cobra.Command {
	var o client.ExecuteOptions
	command := &cobra.Command{
		Use: "exec [CODE]", Short: "Run code in a session, or once in a fresh sandbox", ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  cellblock exec '6 * 7'\n  cellblock exec -s 3f2a -f clean.py --atomic\n  cellblock exec -f clean.py --with sales.csv\n  cellblock exec --images plots < plot.py",
	}
	flags, prefix := command.Flags(), sessionFlag(command, "`session` to run in, in place of a fresh one")
	file := flags.StringP("file", "f", "", "`file` of code; without it or CODE, standard input is read")
	image := flags.String("image", "", "`image` of the fresh sandbox")
	profile := flags.String("profile", "", "`profile` of the fresh sandbox")
	sudo := flags.Bool("sudo", false, "let code in the fresh sandbox become root with sudo")
	imageDir := flags.String("images", "", "`folder` to save images in")
	flags.DurationVarP(&o.Timeout, "timeout", "t", 0, "time until the code is interrupted (default 30s)")
	flags.StringVar(&o.Language, "language", "", "`language` of the code, such as bash, javascript or typescript (default the kernel's)")
	flags.StringVar(&o.Context, "context", "", "`id` of a context of the session to run in")
	flags.BoolVar(&o.Atomic, "atomic", false, "roll the session back if the code fails")
	flags.StringArrayVar(&o.Inputs, "input", nil, "`answer` for input(); repeatable")
	files := addFileFlags(command)
	return onGateway(0, 1, command, func(c *call) error {
		switch {
		case len(c.args) == 1 && *file != "":
			return misuse("give CODE or --file, not both")
		case len(c.args) == 0 && *file == "" && isTerminal(c.stdin):
			return misuse("give CODE or --file, or pipe code in")
		case *prefix == "" && o.Atomic:
			return misuse("--atomic needs --session")
		case *prefix == "" && o.Context != "":
			return misuse("--context needs --session")
		case *prefix != "" && (*image+*profile != "" || *sudo):
			return misuse("--sudo, --image and --profile are for a fresh sandbox, and exclude --session")
		}
		code, err := c.readCode(*file)
		if err != nil {
			return err
		}
		printer := &outputPrinter{call: c, imageDir: *imageDir}
		if !c.isJSON || *imageDir != "" {
			o.OnOutput = printer.follow
		}
		session, err := c.optionalSession(*prefix)
		if err != nil {
			return err
		}
		x, err := c.beginTransfer(files, session, ".", defaultFolder)
		if err != nil {
			return err
		}
		defer x.close()
		var result *client.Result
		if session == nil {
			result, err = c.gateway.ExecuteOnce(c, code, &client.OnceOptions{Image: *image, Profile: *profile, Sudo: *sudo, Language: o.Language, Timeout: o.Timeout, Inputs: o.Inputs, OnOutput: o.OnOutput, Cargo: x.cargo})
		} else {
			result, err = session.Execute(c, code, &o)
		}
		if err != nil {
			return err
		}
		printer.finish(result)
		folder, err := x.finish(result.Files, result.FilesTruncated, result.Outputs)
		if c.isJSON {
			err = cmp.Or(c.printJSON(struct {
				*client.Result
				Folder string `json:"folder,omitempty"`
			}{result, folder}), err)
		}
		return cmp.Or(printer.err, err, exitFor(result.Status))
	})
}

func exitFor(status client.Status) error {
	switch status {
	case client.StatusOK:
		return nil
	case client.StatusTimeout:
		return exitError{code: exitTimeout}
	case client.StatusCancelled:
		return exitError{code: exitInterrupted}
	}
	return exitError{code: exitCodeFailed}
}

// readInput reads a file, or standard input for "-". Ctrl-C ends the wait.
func (c *call) readInput(path string) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		input, err := c.stdin, error(nil)
		if path != "-" {
			file, err := os.Open(path)
			if err != nil {
				done <- err
				return
			}
			defer file.Close()
			input = file
		}
		if data, err = io.ReadAll(io.LimitReader(input, maxInputBytes+1)); len(data) > maxInputBytes {
			err = misuse("%s is over %s", path, render.Bytes(maxInputBytes))
		}
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-c.Done():
		return nil, c.Err()
	}
}

func (c *call) readCode(path string) (string, error) {
	if len(c.args) == 1 && c.args[0] != "-" {
		return cleanCode([]byte(c.args[0]))
	}
	data, err := c.readInput(cmp.Or(path, "-"))
	if err != nil {
		return "", err
	}
	return cleanCode(data)
}

// cleanCode takes text as editors save it: UTF-8 or UTF-16, with a byte order mark or CRLF.
func cleanCode(data []byte) (string, error) {
	if data = textfile.Decode(data); !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", misuse("the code is not text in UTF-8, nor in UTF-16 with a byte order mark")
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n"), nil
}

// An outputPrinter shows outputs as they come.
type outputPrinter struct {
	*call
	imageDir   string
	images     int
	shownError string
	status     statusLine
	err        error
}

func (p *outputPrinter) print(output client.Output) {
	if mimeType, image := output.Image(); image != nil && p.imageDir != "" {
		p.err = cmp.Or(p.err, p.save(strings.TrimPrefix(mimeType, "image/"), image))
		return
	}
	to := p.stdout
	if output.Type == "error" || output.Name == "stderr" {
		to, p.shownError = p.stderr, cmp.Or(output.ErrorName, p.shownError)
	}
	if !p.isJSON {
		_, err := io.WriteString(forScreen(to), outputText(output))
		p.err = cmp.Or(p.err, err)
	}
}

// save takes the next number that is free, so that no earlier image is lost.
func (p *outputPrinter) save(extension string, image []byte) error {
	if err := os.MkdirAll(p.imageDir, 0o777); err != nil {
		return err
	}
	for {
		p.images++
		file, err := os.OpenFile(filepath.Join(p.imageDir, fmt.Sprintf("image-%d.%s", p.images, extension)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			p.note("Saving %s", file.Name())
			_, err = file.Write(image)
			return errors.Join(err, file.Close())
		}
		if !errors.Is(err, os.ErrExist) {
			return err
		}
	}
}

func (p *outputPrinter) finish(result *client.Result) {
	p.printWidgets(result)
	if p.isJSON {
		return
	}
	if failure := result.Error; failure != nil && failure.Name != p.shownError {
		p.note("%s: %s", failure.Name, failure.Value)
	}
	if result.Note != "" {
		p.note("%s", result.Note)
	}
}

func outputText(output client.Output) string {
	switch {
	case output.Type == "error":
		return cmp.Or(strings.Join(output.Traceback, "\n"), output.ErrorName+": "+output.ErrorValue) + "\n"
	case len(output.Data) > 0:
		return cmp.Or(output.TextAs("text/plain"), fmt.Sprint(slices.Sorted(maps.Keys(output.Data)))) + "\n"
	}
	return output.Text
}

// note writes a line for the user, apart from the command's result.
func (c *call) note(format string, args ...any) {
	_, _ = fmt.Fprintln(c.stderr, render.Inert(fmt.Sprintf(format, args...), "\n\t"))
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// forScreen passes a sandbox's text on exactly, unless it is going to a terminal.
func forScreen(w io.Writer) io.Writer {
	if isTerminal(w) {
		return inertWriter{w}
	}
	return w
}

// An inertWriter takes whole characters.
type inertWriter struct{ io.Writer }

func (w inertWriter) Write(p []byte) (int, error) {
	_, err := io.WriteString(w.Writer, render.Inert(render.WithoutColours(string(p)), "\n\t\r"))
	return len(p), err
}
