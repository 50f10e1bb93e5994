package api

import (
	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

type (
	parameters = []openapi.Parameter
	doc        = openapi.Operation
	answers    = openapi.Answers
)

// routes is the one description of the face's routes. The names of bodies are those in
// gateway/openapi/schemas.yaml.
func (f *face) routes() []web.Route {
	inSession := f.router.InSession
	notebookParameters := parameters{openapi.String("parameters"), openapi.Number("timeout"), openapi.Boolean("allow_errors"), openapi.Boolean("stream")}
	selector := parameters{
		openapi.Strings("label").Described("NAME or NAME=VALUE; all must hold"), openapi.String("parent").Described("The id of the session that they were forked from"),
	}
	return []web.Route{
		// Sessions.
		{
			Pattern: "POST /v1/sessions", Scope: tenants.Manage, Relay: web.ToNodeWithRoom,
			Handler: f.createSession,
			Doc: doc{
				ID: "createSession", Summary: "Create a session",
				Body: openapi.JSON("NewSession"), BodyIsOptional: true,
				Answers: answers{201: openapi.JSON("Session")},
			},
		},
		{
			Pattern: "GET /v1/sessions", Scope: tenants.Read, Relay: web.Never,
			Handler:    f.listSessions,
			Parameters: selector,
			Doc:        doc{ID: "listSessions", Summary: "List sessions", Answers: answers{200: openapi.List("sessions", "Session")}},
		},
		{
			Pattern: "DELETE /v1/sessions", Scope: tenants.Manage, Relay: web.Never,
			Handler:    f.deleteSessions,
			Parameters: selector,
			Doc: doc{
				ID: "deleteSessions", Summary: "Delete the sessions that have some labels, or a parent",
				Description: "Gives 400 without a label or a parent. It goes on past a session that it can't delete, and lists that as failed.",
				Answers:     answers{200: openapi.JSON("Deletions")},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(getSession),
			Doc:     doc{ID: "getSession", Summary: "Describe a session", Answers: answers{200: openapi.JSON("Session")}},
		},
		{
			Pattern: "PATCH /v1/sessions/{id}", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(changeSession),
			Doc: doc{
				ID: "changeSession", Summary: "Change labels or the lifetime, or narrow the limits or the network",
				Body: openapi.JSON("SessionChange"), BodyIsOptional: true,
				Answers: answers{200: openapi.JSON("Session")},
			},
		},
		{
			Pattern: "DELETE /v1/sessions/{id}", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(deleteSession),
			Doc:     doc{ID: "deleteSession", Summary: "Delete a session with its history and checkpoints", Answers: answers{204: nil}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/interrupt", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(interruptSession),
			Doc:     doc{ID: "interruptSession", Summary: "Interrupt the running cell", Answers: answers{204: nil}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/restart", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(restartSession),
			Doc:     doc{ID: "restartSession", Summary: "Start a clean kernel, keeping files", Answers: answers{200: openapi.JSON("Session")}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/reset", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(resetSession),
			Doc:     doc{ID: "resetSession", Summary: "Start a clean kernel without the files", Answers: answers{200: openapi.JSON("Session")}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/tokens", Scope: tenants.Read, Relay: web.ToOwner,
			Handler: inSession(f.createToken),
			Doc: doc{
				ID: "createSessionToken", Summary: "Make a short-lived token for this session alone",
				Body: openapi.JSON("NewToken"), BodyIsOptional: true,
				Answers: answers{201: openapi.JSON("Token")},
			},
		},
		{
			Pattern: "GET /v1/profiles", Scope: tenants.Read, Relay: web.Never,
			Handler: f.listProfiles,
			Doc:     doc{ID: "listProfiles", Summary: "List the profiles that the tenant may use", Answers: answers{200: openapi.List("profiles", "Profile")}},
		},

		// Running code.
		{
			Pattern: "POST /v1/execute", Scope: tenants.Execute, Relay: web.ToNodeWithRoom,
			Handler: f.executeOnce,
			Doc: doc{
				ID: "executeOnce", Summary: "Run code in a fresh sandbox, and destroy it",
				Body:    openapi.JSON("ExecuteOnce").Or(openapi.As("multipart/form-data", "ExecuteOnceForm")),
				Answers: answers{200: openapi.JSON("Result").Or(openapi.Events())},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/execute", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.execute),
			Parameters: parameters{openapi.String("Idempotency-Key").InHeader(), openapi.Integer("Last-Event-ID").InHeader()},
			Doc: doc{
				ID: "execute", Summary: "Run code",
				Body:    openapi.JSON("Execute"),
				Answers: answers{200: openapi.JSON("Result").Or(openapi.Events()), 202: openapi.JSON("Result")},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/executions", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(listQueue),
			Parameters: parameters{openapi.Integer("offset")},
			Doc: doc{
				ID: "listQueue", Summary: "List the running and queued cells of all clients, in order and 100 at a time",
				Answers: answers{200: openapi.JSON("Queue")},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/executions/{execution}", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.withExecution(f.getExecution)),
			Parameters: parameters{openapi.Integer("wait"), openapi.Internal(web.ContinuationMark)},
			Doc: doc{
				ID: "getExecution", Summary: "Get the result so far, waiting up to some seconds for the end",
				Answers: answers{200: openapi.JSON("Result")},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/executions/{execution}/events", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.withExecution(followExecution)),
			Parameters: parameters{openapi.Integer("Last-Event-ID").InHeader(), openapi.Internal(web.ContinuationMark)},
			Doc: doc{
				ID: "followExecution", Summary: "Stream the events started, output, gap, and result or error",
				Answers: answers{200: openapi.Events()},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/executions/{execution}/cancel", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(f.withExecution(cancelExecution)),
			Doc:     doc{ID: "cancelExecution", Summary: "Withdraw a queued execution, or interrupt a running one", Answers: answers{200: openapi.JSON("Result")}},
		},

		// The history and variables.
		{
			Pattern: "GET /v1/sessions/{id}/history", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.history),
			Parameters: parameters{openapi.Integer("after"), openapi.Integer("before"), openapi.Integer("limit"), openapi.OneOf("order", "asc", "desc")},
			Doc:        doc{ID: "getHistory", Summary: "Read a page of the history", Answers: answers{200: openapi.JSON("HistoryPage")}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/history/{number}", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.execution),
			Parameters: parameters{openapi.Integer("number").InPath()},
			Doc:        doc{ID: "getHistoryEntry", Summary: "Read one execution whole", Answers: answers{200: openapi.JSON("Execution")}},
		},
		{
			Pattern: "DELETE /v1/sessions/{id}/history/{number}", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler:    inSession(f.erase),
			Parameters: parameters{openapi.Integer("number").InPath()},
			Doc:        doc{ID: "eraseHistoryEntry", Summary: "Erase an execution's code and outputs", Answers: answers{204: nil}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/blobs/{blob}", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(f.blob),
			Doc:     doc{ID: "getBlob", Summary: "Read a large output or execution that a page refers to", Answers: answers{200: openapi.JSON("Object")}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/variables", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(listVariables),
			Doc:     doc{ID: "listVariables", Summary: "List variables", Answers: answers{200: openapi.JSON("VariableList")}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/variables/{name}", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.variable),
			Parameters: parameters{openapi.OneOf("format", "json", "csv", "arrow"), openapi.Integer("offset"), openapi.Integer("limit")},
			Doc: doc{
				ID: "getVariable", Summary: "Describe a variable, or page a table",
				Answers: answers{200: openapi.JSON("VariablePage").Or(openapi.Text("text/csv")).Or(openapi.Bytes("application/vnd.apache.arrow.stream"))},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/context", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.promptContext),
			Parameters: parameters{openapi.Integer("max_bytes")},
			Doc:        doc{ID: "getContext", Summary: "Describe the session for a model's prompt", Answers: answers{200: openapi.Text("text/plain")}},
		},

		// Notebooks.
		{
			Pattern: "POST /v1/notebooks/run", Scope: tenants.Execute, Relay: web.ToNodeWithRoom,
			Handler: f.runNotebookOnce,
			Parameters: append(parameters{
				openapi.String("image"), openapi.String("profile"), openapi.String("replay"), openapi.String("workspace"),
				openapi.String("cwd"), openapi.Integer("max_file_bytes"),
				openapi.Strings("data_set"), openapi.Strings("allow"), openapi.Strings("private"),
			}, notebookParameters...),
			Doc: doc{
				ID: "runNotebookOnce", Summary: "Run a notebook in a fresh sandbox; parameters is a JSON object",
				Body:    openapi.JSON("Notebook").Or(openapi.As("multipart/form-data", "NotebookForm")),
				Answers: answers{200: openapi.JSON("NotebookRun").Or(openapi.Events())},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/notebook", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(f.exportNotebook),
			Doc: doc{
				ID: "exportNotebook", Summary: "Export the history as a notebook",
				Answers: answers{200: openapi.As("application/x-ipynb+json", "Notebook")},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/notebook", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.runNotebook),
			Parameters: notebookParameters,
			Doc: doc{
				ID: "runNotebook", Summary: "Run a notebook in this session; parameters is a JSON object",
				Body:    openapi.JSON("Notebook"),
				Answers: answers{200: openapi.JSON("NotebookRun").Or(openapi.Events())},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/replay", Scope: tenants.Execute, Relay: web.ToOwner,
			Handler: inSession(f.replay),
			Doc: doc{
				ID: "replay", Summary: "Replay the history in a fresh session, and compare outputs",
				Description: "Gives 409 if the session began from a publication that is replaced or deleted, or has a named workspace.",
				Body:        openapi.JSON("NewReplay"), BodyIsOptional: true,
				Answers: answers{200: openapi.JSON("Replay").Or(openapi.Events())},
			},
		},

		// Snapshots.
		{
			Pattern: "POST /v1/sessions/{id}/hibernate", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(hibernate),
			Doc:     doc{ID: "hibernate", Summary: "Put the session to sleep", Answers: answers{200: openapi.JSON("Session")}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/checkpoints", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(f.createCheckpoint),
			Doc: doc{
				ID: "createCheckpoint", Summary: "Save the state",
				Body: openapi.JSON("NewCheckpoint"), BodyIsOptional: true,
				Answers: answers{201: openapi.JSON("Checkpoint")},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/checkpoints", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(f.listCheckpoints),
			Doc:     doc{ID: "listCheckpoints", Summary: "List checkpoints", Answers: answers{200: openapi.List("checkpoints", "Checkpoint")}},
		},
		{
			Pattern: "DELETE /v1/sessions/{id}/checkpoints/{checkpoint}", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(deleteCheckpoint),
			Doc:     doc{ID: "deleteCheckpoint", Summary: "Delete a checkpoint, by id or name", Answers: answers{204: nil}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/rollback", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(rollback),
			Doc: doc{
				ID: "rollback", Summary: "Return to just before an execution, or to a checkpoint, by default the newest",
				Body: openapi.JSON("Rollback"), BodyIsOptional: true,
				Answers: answers{200: openapi.JSON("Session")},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/fork", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(fork),
			Doc: doc{
				ID: "fork", Summary: "Copy the present state, or an earlier one, into new sessions",
				Body: openapi.JSON("Fork"), BodyIsOptional: true,
				Answers: answers{201: openapi.List("sessions", "Session")},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/take", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(f.takeFork),
			Doc: doc{
				ID: "takeFork", Summary: "Make the present state of one of the session's forks its own",
				Body:    openapi.JSON("Take"),
				Answers: answers{200: openapi.JSON("Session")},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/publish", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(f.publish),
			Doc: doc{
				ID: "publish", Summary: "Offer a state for new sessions to start from",
				Body:    openapi.JSON("NewPublication"),
				Answers: answers{201: openapi.JSON("Publication")},
			},
		},
		{
			Pattern: "GET /v1/publications", Scope: tenants.Read, Relay: web.Never,
			Handler: f.listPublications,
			Doc:     doc{ID: "listPublications", Summary: "List publications", Answers: answers{200: openapi.List("publications", "Publication")}},
		},
		{
			Pattern: "DELETE /v1/publications/{name}", Scope: tenants.Manage, Relay: web.Never,
			Handler: f.unpublish,
			Doc:     doc{ID: "unpublish", Summary: "Remove a publication", Answers: answers{204: nil}},
		},

		// Files. A file's path is never part of the URL's, where cleaning would turn "files/.." into the session.
		{
			Pattern: "GET /v1/sessions/{id}/files", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(audited("download", downloadFile)),
			Parameters: parameters{openapi.String("path").Required()},
			Doc: doc{
				ID: "downloadFile", Summary: "Download a file, or one range of it",
				Answers: answers{200: openapi.Bytes("application/octet-stream"), 206: openapi.Bytes("application/octet-stream"), 304: nil},
			},
		},
		{
			Pattern: "PUT /v1/sessions/{id}/files", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(audited("upload", uploadFile)),
			Parameters: parameters{openapi.String("path").Required(), openapi.String("mode"), openapi.String("metadata").Described("A JSON object of strings")},
			Doc: doc{
				ID: "uploadFile", Summary: "Upload a file; mode is octal",
				Body:    openapi.Bytes("application/octet-stream"),
				Answers: answers{200: openapi.JSON("File")},
			},
		},
		{
			Pattern: "DELETE /v1/sessions/{id}/files", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(audited("remove", removeFile)),
			Parameters: parameters{openapi.String("path").Required(), openapi.Boolean("recursive")},
			Doc:        doc{ID: "removeFile", Summary: "Delete a file or folder", Answers: answers{204: nil}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/files/stat", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(statFile),
			Parameters: parameters{openapi.String("path")},
			Doc:        doc{ID: "statFile", Summary: "Describe a file", Answers: answers{200: openapi.JSON("File")}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/files/list", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(listFiles),
			Parameters: parameters{openapi.String("path"), openapi.Integer("depth"), openapi.Integer("limit")},
			Doc:        doc{ID: "listFiles", Summary: "List a folder", Answers: answers{200: openapi.JSON("Listing")}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/files/mkdir", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(makeFolder),
			Parameters: parameters{openapi.String("path").Required()},
			Doc:        doc{ID: "makeFolder", Summary: "Make a folder", Answers: answers{200: openapi.JSON("File"), 201: openapi.JSON("File")}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/files/move", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(audited("move", moveFile)),
			Parameters: parameters{openapi.String("path").Required(), openapi.String("to").Required(), openapi.Boolean("overwrite")},
			Doc:        doc{ID: "moveFile", Summary: "Move or rename", Answers: answers{200: openapi.JSON("File")}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/files/archive", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(audited("download_archive", downloadArchive)),
			Parameters: parameters{openapi.String("path"), openapi.OneOf("format", "tar", "tar.gz", "zip")},
			Doc: doc{
				ID: "downloadArchive", Summary: "Download a folder",
				Answers: answers{200: openapi.Bytes("application/x-tar").Or(openapi.Bytes("application/gzip")).Or(openapi.Bytes("application/zip"))},
			},
		},
		{
			Pattern: "PUT /v1/sessions/{id}/files/archive", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(audited("upload_archive", uploadArchive)),
			Parameters: parameters{openapi.String("path")},
			Doc: doc{
				ID: "uploadArchive", Summary: "Unpack an archive into a folder",
				Body:    openapi.Bytes("application/octet-stream"),
				Answers: answers{200: openapi.JSON("Unpacked")},
			},
		},

		// Commands and terminals.
		{
			Pattern: "POST /v1/sessions/{id}/commands", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(runCommand),
			Doc: doc{
				ID: "runCommand", Summary: "Run a command",
				Body:    openapi.JSON("NewCommand"),
				Answers: answers{200: openapi.JSON("CommandOutput").Or(openapi.Events()), 202: openapi.JSON("Command")},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/commands", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(listCommands),
			Doc:     doc{ID: "listCommands", Summary: "List commands", Answers: answers{200: openapi.List("commands", "Command")}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/commands/{command}", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(getCommand),
			Doc:     doc{ID: "getCommand", Summary: "Describe a command", Answers: answers{200: openapi.JSON("Command")}},
		},
		{
			Pattern: "DELETE /v1/sessions/{id}/commands/{command}", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(forgetCommand),
			Doc:     doc{ID: "forgetCommand", Summary: "Kill and forget a command", Answers: answers{204: nil}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/commands/{command}/output", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(commandOutput),
			Parameters: parameters{
				openapi.Integer("offset"), openapi.OneOf("encoding", "text", "base64"), openapi.Integer("max_output_bytes"),
				openapi.Boolean("wait").Described("Read to the command's end and keep the session awake until then"),
				openapi.Integer("Last-Event-ID").InHeader(),
			},
			Doc: doc{
				ID: "getCommandOutput", Summary: "Read or stream a command's output",
				Answers: answers{200: openapi.JSON("CommandOutput").Or(openapi.Events())},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/commands/{command}/input", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler:    f.inSandbox(commandInput),
			Parameters: parameters{openapi.Boolean("eof")},
			Doc: doc{
				ID: "sendCommandInput", Summary: "Write to a command's standard input; after 429 none of the bytes were taken, so send them again",
				Body: openapi.Bytes("application/octet-stream"), BodyIsOptional: true,
				Answers: answers{204: nil},
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/commands/{command}/signal", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(signalCommand),
			Doc: doc{
				ID: "signalCommand", Summary: "Send a signal, by default SIGKILL",
				Body: openapi.JSON("Signal"), BodyIsOptional: true,
				Answers: answers{204: nil},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/terminal", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(openTerminal),
			Parameters: parameters{
				openapi.Integer("rows"), openapi.Integer("cols"), openapi.String("command"), openapi.String("cwd"), openapi.String("attach"), openapi.Integer("offset"),
				openapi.Boolean("wait").Described("Keep the session awake until the command ends"),
			},
			Doc: doc{ID: "openTerminal", Summary: "Open a terminal over WebSocket", Answers: answers{101: nil}},
		},

		// The gateway itself.
		{
			Pattern: "GET /v1/openapi.json", Scope: tenants.Read, Relay: web.Never,
			Handler: f.describeAPI,
			Doc:     doc{ID: "getOpenAPI", Summary: "This document", Answers: answers{200: openapi.JSON("Object")}},
		},
		{
			Pattern: "GET /v1/node", Scope: tenants.Operator, Relay: web.Never,
			Handler: f.node,
			Doc:     doc{ID: "getNode", Summary: "Describe this gateway, for its operator", Answers: answers{200: openapi.JSON("Gateway")}},
		},
		{
			Pattern: "POST /v1/node/drain", Scope: tenants.Operator, Relay: web.Never,
			Handler: f.drain,
			Doc: doc{
				ID: "drainNode", Summary: "Move the sessions of the node that answers to the other nodes, and wait until none is left",
				Answers: answers{204: nil},
			},
		},
		{
			Pattern: "GET /v1/nodes", Scope: tenants.Operator, Relay: web.Never,
			Handler: f.listNodes,
			Doc: doc{
				ID: "listNodes", Summary: "List the cluster's nodes for its operator, the one that answers first",
				Answers: answers{200: openapi.List("nodes", "Node")},
			},
		},
		{
			Pattern: "GET /v1/runtimes", Scope: tenants.Operator, Relay: web.Never,
			Handler: f.listRuntimes,
			Doc: doc{
				ID: "listRuntimes", Summary: "List the versions of gVisor in use, for the operator",
				Answers: answers{200: openapi.List("runtimes", "Runtime")},
			},
		},
		{
			Pattern: "POST /v1/runtimes/{gvisor}/retire", Scope: tenants.Operator, Relay: web.Never,
			Handler: f.retireRuntime,
			Doc:     doc{ID: "retireRuntime", Summary: "Retire an old gVisor, for the operator", Answers: answers{204: nil}},
		},
	}
}
