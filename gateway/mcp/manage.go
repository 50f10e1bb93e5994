package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

const (
	notebookPrefix, notebookSuffix = "cellblock://sessions/", "/notebook.ipynb"

	notebookType = "application/x-ipynb+json"
)

const sessionDescription = `Manage sessions. The actions:
- info: the session's id, state, packages, limits, network access, checkpoints, and the cells that can be undone.
- list: all sessions, or those with the given labels or parent.
- new: make another, empty session. Pass its id as "session" to any tool.
- fork: copy the session, variables and private files, to try something apart. Pass the copy's id as "session" to any tool. A copy can roll back to the checkpoint fork-start.
- switch: make "session", such as a fork, the one that calls go to when they name none.
- take: give the session the variables, private files and cells of one of its forks, in place of its own.
- checkpoint: save the session's variables and private files.
- rollback: undo cells with "before", or return to a checkpoint; the newest by default.
- restart: end all processes and drop all variables. Files stay.
- reset: drop all variables and private files.
- export: the session's cells and outputs as a Jupyter notebook.
- delete: remove a session that is no longer needed, or all with the given labels or parent.`

type sessionArguments struct {
	Action     string            `json:"action"`
	Checkpoint string            `json:"checkpoint,omitempty" jsonschema:"A checkpoint's name, for checkpoint, rollback and fork."`
	Before     *uint64           `json:"before,omitempty" jsonschema:"For rollback and fork: the state just before the execution with this number. See info."`
	Count      int               `json:"count,omitempty" jsonschema:"For fork: how many copies; 1 by default."`
	Reseed     bool              `json:"reseed,omitempty" jsonschema:"For fork: give each copy its own random numbers."`
	Lifetime   float64           `json:"lifetime,omitempty" jsonschema:"For fork: seconds until the copies are deleted."`
	Labels     map[string]string `json:"labels,omitzero" jsonschema:"For fork: labels to add. For list and delete: those that a session must have."`
	Parent     *string           `json:"parent,omitempty" jsonschema:"For list and delete: only the forks of the session with this id."`
	Fork       string            `json:"fork,omitempty" jsonschema:"For take: the fork's id."`
	Image      string            `json:"image,omitempty" jsonschema:"For new: an image or publication to start from."`
	Path       string            `json:"path,omitempty" jsonschema:"For export: also save the notebook in the sandbox, as this file."`
	Target
}

func (c *connection) addSessionTool() {
	schema := withActions[sessionArguments]("info", "list", "new", "fork", "switch", "take", "checkpoint", "rollback", "restart", "reset", "export", "delete")
	tool := &sdk.Tool{Name: "session", Title: "Manage sessions", Description: sessionDescription, InputSchema: schema}
	sdk.AddTool(c.server, tool, func(ctx context.Context, request *sdk.CallToolRequest, a sessionArguments) (*sdk.CallToolResult, any, error) {
		defer reportProgress(ctx, request)()
		switch {
		case a.Action == "list":
			answer, err := c.listSelected(ctx, a)
			return answer, nil, err
		case a.Action == "delete" && (a.Labels != nil || a.Parent != nil):
			answer, err := c.deleteSelected(ctx, a)
			return answer, nil, err
		case a.Action == "switch" && strings.TrimSpace(a.Session) == "":
			return nil, nil, errors.New(`switch needs "session", the id of the one to use`)
		case a.Action == "new":
			session, err := c.sessions.create(ctx, a.Image)
			if err != nil {
				return nil, nil, err
			}
			return new(reply).addLine("Made the session " + session.ID() + ".").result(), nil, nil
		}
		return c.inSession(ctx, a.Session, func(session *client.Session) (*reply, error) { return c.manage(ctx, session, a) })
	})
	c.server.AddResourceTemplate(&sdk.ResourceTemplate{
		Name: "notebook", URITemplate: notebookPrefix + "{session}" + notebookSuffix, MIMEType: notebookType,
		Description: "A session's cells and outputs as a Jupyter notebook",
	}, c.readNotebook)
}

func (c *connection) manage(ctx context.Context, session *client.Session, a sessionArguments) (*reply, error) {
	answer := new(reply)
	switch a.Action {
	case "fork":
		return fork(ctx, session, a)
	case "switch":
		return c.switchTo(ctx, session)
	case "take":
		if a.Fork = strings.TrimSpace(a.Fork); a.Fork == "" {
			return nil, errors.New(`take needs "fork", the id of one of the session's forks`)
		}
		answer.addLine("The session has the fork's variables, private files and cells. Its own cells since that fork began are undone. The fork is still there.")
		return answer, session.Take(ctx, c.sessions.gateway.Session(a.Fork))
	case "checkpoint":
		point, err := session.Checkpoint(ctx, a.Checkpoint)
		if err != nil {
			return nil, err
		}
		return answer.addLine("Saved the checkpoint " + cmp.Or(point.Name, point.ID) + "."), nil
	case "rollback":
		if a.Before != nil {
			return rollBackBefore(ctx, session, a)
		}
		return answer.addLine("The session's variables and private files are back at the checkpoint. A named workspace is not rolled back."), session.Rollback(ctx, a.Checkpoint)
	case "restart":
		return startAnew(ctx, session, session.Restart, "The session was restarted. Its variables and processes are gone, and its files are kept.")
	case "reset":
		return startAnew(ctx, session, session.Reset, "The session's variables and private files are gone.")
	case "export":
		return export(ctx, session, a.Path)
	case "delete":
		err := session.Delete(ctx)
		c.sessions.forgetIfGone(ctx, session)
		return answer.addLine("Deleted the session " + session.ID() + "."), err
	}
	return describeSession(ctx, session)
}

// startAnew passes on what the session then has to say, as of a start command that failed.
func startAnew(ctx context.Context, session *client.Session, start func(context.Context) error, text string) (*reply, error) {
	if err := start(ctx); err != nil {
		return nil, err
	}
	answer := new(reply).addLine(text)
	if info, err := session.Info(ctx); err == nil && info.Notice != "" { // else its next cell does
		answer.addLine("[" + info.Notice + "]")
	}
	return answer, nil
}

func (c *connection) switchTo(ctx context.Context, session *client.Session) (*reply, error) {
	info, err := session.Info(ctx)
	if err != nil {
		return nil, err
	}
	answer := new(reply).addLine("Calls that name no session now go to this one. " + summarise(*info))
	if before := c.sessions.choose(session); before != "" {
		answer.addLine("The one before, " + before + ", is still there.")
	}
	return answer, nil
}

func describeSession(ctx context.Context, session *client.Session) (*reply, error) {
	info, err := session.Info(ctx)
	if err != nil {
		return nil, err
	}
	found, err := surroundingsOf(ctx, session, info)
	if err != nil {
		return nil, err
	}
	answer := new(reply).addLine(summarise(*info)).addLine(found.String())
	points, err := session.Checkpoints(ctx)
	for _, point := range points {
		name := cmp.Or(point.Name, point.ID)
		if point.FormerName != "" {
			name += " (was " + point.FormerName + ")"
		}
		answer.addLine(fmt.Sprintf("Checkpoint %s, after execution %d", name, point.Execution))
	}
	return answer, cmp.Or(err, listUndoable(ctx, session, answer))
}

func describeSessions(infos []client.SessionInfo) *reply {
	const most = 50
	slices.SortFunc(infos, func(a, b client.SessionInfo) int { return b.LastActivity.Compare(a.LastActivity) })
	answer := new(reply).addLine(fmt.Sprintf("Sessions: %d. The last used come first.", len(infos)))
	for _, info := range infos[:min(len(infos), most)] {
		answer.addLine(summarise(info))
	}
	return answer
}

func summarise(info client.SessionInfo) string {
	text := fmt.Sprintf("Session %s: %s, image %s, %d executions, last used %s", info.ID, info.State, info.Image, info.Executions, info.LastActivity.Format(time.RFC3339))
	if info.Parent != nil {
		text += ", forked from " + info.Parent.Session
	}
	if len(info.Labels) > 0 {
		text += ", labels " + render.Line(render.Labels(info.Labels), 150)
	}
	return text
}

// export answers with a link, since a notebook's images would fill a model's context.
func export(ctx context.Context, session *client.Session, path string) (*reply, error) {
	notebook, err := session.ExportNotebook(ctx)
	if err != nil {
		return nil, err
	}
	link := &sdk.ResourceLink{URI: notebookPrefix + session.ID() + notebookSuffix, Name: "notebook.ipynb", MIMEType: notebookType, Size: new(int64(len(notebook)))}
	answer := new(reply).addLine(fmt.Sprintf("The notebook (%s) is the resource %s", render.Bytes(*link.Size), link.URI))
	if path != "" {
		file, err := session.Upload(ctx, path, bytes.NewReader(notebook), nil)
		if err != nil {
			return nil, err
		}
		answer.addLine("It is also saved as " + file.Path)
	}
	answer.content = append(answer.content, link)
	return answer, nil
}

func (c *connection) readNotebook(ctx context.Context, request *sdk.ReadResourceRequest) (*sdk.ReadResourceResult, error) {
	uri := request.Params.URI
	notebook, err := c.sessions.gateway.Session(strings.TrimSuffix(strings.TrimPrefix(uri, notebookPrefix), notebookSuffix)).ExportNotebook(ctx)
	if errors.Is(err, client.ErrNotFound) {
		return nil, sdk.ResourceNotFoundError(uri)
	}
	return &sdk.ReadResourceResult{Contents: []*sdk.ResourceContents{{URI: uri, MIMEType: notebookType, Text: string(notebook)}}}, err
}
