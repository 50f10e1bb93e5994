package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

const (
	// progressPause is the time between signs of life, for clients that time out silence.
	progressPause = 5 * time.Second
	maxSeconds    = 30 * 24 * 3600
)

// Target is the argument that every tool has. It is exported for the schemas' reflection.
type Target struct {
	Session string `json:"session,omitempty" jsonschema:"A session's id. Leave it out to use this connection's session."`
}

func (t Target) sessionID() string { return t.Session }

type codeArguments struct {
	Code     string   `json:"code" jsonschema:"One cell. Its last expression is shown."`
	Timeout  float64  `json:"timeout,omitempty" jsonschema:"Seconds until it is interrupted; 30 by default."`
	Atomic   bool     `json:"atomic,omitempty" jsonschema:"If the cell fails, undo all it did to variables and private files. Slower."`
	Language string   `json:"language,omitempty" jsonschema:"bash, javascript or typescript in the default image; by default the kernel's. Each keeps its own variables. Not with atomic."`
	Inputs   []string `json:"inputs,omitempty" jsonschema:"Answers for input(), in order."`
	Target
}

type inspectArguments struct {
	Variable string `json:"variable,omitempty" jsonschema:"A variable's name. Leave it out for a summary of the whole session."`
	Offset   int    `json:"offset,omitempty" jsonschema:"The first row of a table to show, from 0."`
	Rows     int    `json:"rows,omitempty" jsonschema:"How many rows; 20 by default, at most 200."`
	Target
}

func (c *connection) addTools() {
	readOnly := &sdk.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	addTool(c, runCode, &sdk.Tool{Name: "run_code", Title: "Run code", Description: "Run a cell in a sandboxed Jupyter kernel: " +
		"IPython, unless the session has another image. Variables, imports and files last between calls. " +
		"Returns what it printed, its last expression, tables, plots as images, any traceback, and the variables and files it changed. " +
		"A cd in a ! line doesn't last, and %cd moves only the kernel. Long output keeps only its head and tail, so print summaries."})
	addTool(c, runCommand, &sdk.Tool{Name: "run_command", Title: "Run a shell command", Description: "Run a shell command in the session's sandbox, " +
		"beside the kernel and on the same files. Returns its output and exit code. " +
		"Each call is a new shell in the working directory, so cd and export don't last."})
	addTool(c, c.manageCommand, &sdk.Tool{Name: "command", Title: "Manage background commands", Description: commandDescription,
		InputSchema: withActions[commandArguments]("list", "read", "input", "kill")})
	addTool(c, managePorts, &sdk.Tool{Name: "ports", Title: "Manage ports", Description: portsDescription,
		InputSchema: withActions[portArguments]("open", "list", "close")})
	addTool(c, inspect, &sdk.Tool{Name: "inspect", Title: "Inspect the session", Annotations: readOnly, Description: "Without running code, " +
		"summarise the session (variables, imports, functions, recent cells, last error), or show one variable. A dataframe or array comes as a page of rows."})
	addTool(c, writeFile, &sdk.Tool{Name: "write_file", Title: "Write a file", Description: "Create or replace a file in the session's sandbox, with any missing folders.",
		Annotations: &sdk.ToolAnnotations{IdempotentHint: true, OpenWorldHint: new(false)}})
	addTool(c, readFile, &sdk.Tool{Name: "read_file", Title: "Read a file or folder", Annotations: readOnly, Description: "Read a file in the session's sandbox: " +
		"text in pieces or by numbered lines, or an image as an image. A folder is listed."})
	addTool(c, c.editFile, &sdk.Tool{Name: "edit_file", Title: "Edit a file", Description: "Replace an exact piece of text in a file. " +
		"The rest stays as it is, and so do its line endings, encoding, mode and metadata.", Annotations: &sdk.ToolAnnotations{OpenWorldHint: new(false)}})
	c.addSessionTool()
}

// withActions is the schema of arguments whose "action" is one of these.
func withActions[A any](actions ...any) *jsonschema.Schema {
	schema, err := jsonschema.For[A](nil)
	if err != nil {
		panic(err) // only a change to the struct can cause it
	}
	schema.Properties["action"].Enum = actions
	return schema
}

// addTool adds a tool that acts on one session.
func addTool[A interface{ sessionID() string }](c *connection, run func(context.Context, *client.Session, A) (*reply, error), tool *sdk.Tool) {
	sdk.AddTool(c.server, tool, func(ctx context.Context, request *sdk.CallToolRequest, arguments A) (*sdk.CallToolResult, any, error) {
		defer reportProgress(ctx, request)()
		return c.inSession(ctx, arguments.sessionID(), func(session *client.Session) (*reply, error) { return run(ctx, session, arguments) })
	})
}

func (c *connection) inSession(ctx context.Context, id string, run func(*client.Session) (*reply, error)) (*sdk.CallToolResult, any, error) {
	session, news, err := c.sessions.find(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	if !c.sessions.options.Sudo { // else an image whose user is root would make the model root
		session = session.As("user")
	}
	answer, err := run(session)
	// The call is not repeated in another session: it may rest on what the old one held.
	if errors.Is(err, client.ErrNotFound) && c.sessions.forgetIfGone(ctx, session) {
		if _, latest, _ := c.sessions.find(ctx, ""); latest != "" { // else the next call tells
			news, err = latest, errors.New("the call did not finish, and was not repeated there")
		}
	}
	if err != nil {
		answer = (&reply{isError: true}).addLine(err.Error())
	}
	if news != "" {
		answer.heading = "[" + news + "]\n"
	}
	return answer.result(), nil, nil
}

func reportProgress(ctx context.Context, request *sdk.CallToolRequest) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	token, began := request.Params.GetProgressToken(), time.Now()
	go func() {
		for ticks := time.Tick(progressPause); token != nil; {
			select {
			case <-ticks:
				progress := sdk.ProgressNotificationParams{ProgressToken: token, Progress: time.Since(began).Seconds(), Message: "running"}
				_ = request.Session.NotifyProgress(ctx, &progress) // the call's own answer would fail too
			case <-ctx.Done():
				return
			}
		}
	}()
	return stop
}

func durationOf(name string, seconds float64) (time.Duration, error) {
	if seconds < 0 || seconds > maxSeconds {
		return 0, fmt.Errorf("%s must be from 0 to %d seconds, not %v", name, maxSeconds, seconds)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

func runCode(ctx context.Context, session *client.Session, a codeArguments) (*reply, error) {
	timeout, err := durationOf("timeout", a.Timeout)
	if err != nil {
		return nil, err
	}
	// The cap has room for the images. Text is cut much shorter afterwards.
	result, err := session.Execute(ctx, a.Code, &client.ExecuteOptions{Timeout: timeout, Language: a.Language, Atomic: a.Atomic, Inputs: a.Inputs, MaxOutputBytes: 8 << 20})
	if err != nil {
		return nil, err
	}
	return describeResult(result), nil
}

func inspect(ctx context.Context, session *client.Session, a inspectArguments) (*reply, error) {
	name := strings.TrimSpace(a.Variable)
	if name == "" {
		text, err := session.PromptContext(ctx, maxTextBytes/2)
		return new(reply).addLine(text), err
	}
	if a.Rows == 0 {
		a.Rows = 20
	}
	variable, err := session.Variable(ctx, name, &client.PageOptions{Offset: a.Offset, Limit: min(a.Rows, 200)})
	switch {
	case err != nil:
		return nil, err
	case variable.Table != nil:
		return new(reply).addLine(describeTable(variable.Table, maxTextBytes-1000)), nil
	}
	return new(reply).addLine(fmt.Sprintf("%s: %s = %s", variable.Name, render.Type(*variable), variable.Preview)), nil
}
