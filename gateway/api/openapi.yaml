openapi: 3.0.3
info:
  title: Cellblock
  version: set when served
  description: >-
    Sandboxed Jupyter kernels for agents. A query parameter that a route does not list, other than token,
    is refused with 400. So is a second value of one that is not an array.
security:
- {token: []}
paths:
  /v1/sessions:
    post:
      operationId: createSession
      summary: Create a session
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/NewSession'}}}}
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listSessions
      summary: List sessions; each label is NAME or NAME=VALUE
      parameters:
      - {name: label, in: query, schema: {type: array, items: {type: string}}}
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - sessions
                properties: {sessions: {type: array, items: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: getSession
      summary: Describe a session
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
    patch:
      operationId: changeSession
      summary: Change labels or the lifetime, or narrow the limits or the network
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/SessionChange'}}}}
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteSession
      summary: Delete a session with its history and checkpoints
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/interrupt:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: interruptSession
      summary: Interrupt the running cell
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/restart:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: restartSession
      summary: Start a clean kernel, keeping files
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/reset:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: resetSession
      summary: Start a clean kernel without the files
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/tokens:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: createSessionToken
      summary: Make a short-lived token for this session alone
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                lifetime: {type: number, description: 'Seconds: 900 by default, and at most 86400.'}
                scope: {type: string, enum: [read, execute]}
      responses:
        '201':
          description: Created
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - token
                - scope
                - expires
                properties:
                  token: {type: string}
                  scope: {type: string, enum: [read, execute]}
                  expires: {type: string, format: date-time}
        default: {$ref: '#/components/responses/Error'}
  /v1/profiles:
    get:
      operationId: listProfiles
      summary: List the profiles that the tenant may use
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - profiles
                properties: {profiles: {type: array, items: {$ref: '#/components/schemas/Profile'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/execute:
    post:
      operationId: executeOnce
      summary: Run code in a fresh sandbox, and destroy it
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/ExecuteOnce'}}
          multipart/form-data:
            schema:
              type: object
              required: [request]
              properties:
                request: {$ref: '#/components/schemas/ExecuteOnce'}
                file: {$ref: '#/components/schemas/FileParts'}
                archive: {$ref: '#/components/schemas/ArchiveParts'}
      responses:
        '200':
          description: OK
          content:
            application/json: {schema: {$ref: '#/components/schemas/Result'}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/execute:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: execute
      summary: Run code
      parameters:
      - {name: Idempotency-Key, in: header, schema: {type: string}}
      - {name: Last-Event-ID, in: header, schema: {type: integer, format: int64}}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Execute'}}}
      responses:
        '200':
          description: OK
          content:
            application/json: {schema: {$ref: '#/components/schemas/Result'}}
            text/event-stream: {schema: {type: string}}
        '202':
          description: Accepted
          content: {application/json: {schema: {$ref: '#/components/schemas/Result'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/executions/{execution}:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/execution'}
    get:
      operationId: getExecution
      summary: Get the result so far, waiting up to some seconds for the end
      parameters:
      - {name: wait, in: query, schema: {type: integer, format: int64}}
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Result'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/executions/{execution}/events:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/execution'}
    get:
      operationId: followExecution
      summary: Stream the events started, output, gap, and result or error
      parameters:
      - {name: Last-Event-ID, in: header, schema: {type: integer, format: int64}}
      responses:
        '200': {description: OK, content: {text/event-stream: {schema: {type: string}}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/executions/{execution}/cancel:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/execution'}
    post:
      operationId: cancelExecution
      summary: Cancel a queued or running execution
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Result'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/history:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: getHistory
      summary: Read a page of the history
      parameters:
      - {name: after, in: query, schema: {type: integer, format: int64}}
      - {name: before, in: query, schema: {type: integer, format: int64}}
      - {name: limit, in: query, schema: {type: integer, format: int64}}
      - {name: order, in: query, schema: {type: string, enum: [asc, desc]}}
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - executions
                - more
                properties:
                  executions: {type: array, items: {$ref: '#/components/schemas/Execution'}}
                  more: {type: boolean}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/history/{number}:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/number'}
    get:
      operationId: getHistoryEntry
      summary: Read one execution whole
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Execution'}}}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: eraseHistoryEntry
      summary: Erase an execution's code and outputs
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/blobs/{blob}:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/blob'}
    get:
      operationId: getBlob
      summary: Read a large output or execution that a page refers to
      responses:
        '200': {description: OK, content: {application/json: {schema: {type: object}}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/variables:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: listVariables
      summary: List variables
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - tracked
                - variables
                properties:
                  tracked: {type: boolean}
                  unlisted: {type: string, description: 'Names the limit that keeps variables out of the table, if one does.'}
                  variables: {type: array, items: {$ref: '#/components/schemas/Variable'}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/variables/{name}:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/name'}
    get:
      operationId: getVariable
      summary: Describe a variable, or page a table
      parameters:
      - {name: format, in: query, schema: {type: string, enum: [json, csv, arrow]}}
      - {name: offset, in: query, schema: {type: integer, format: int64}}
      - {name: limit, in: query, schema: {type: integer, format: int64}}
      responses:
        '200':
          description: OK
          content:
            application/json: {schema: {$ref: '#/components/schemas/VariablePage'}}
            text/csv: {schema: {type: string}}
            application/vnd.apache.arrow.stream: {schema: {type: string, format: binary}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/context:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: getContext
      summary: Describe the session for a model's prompt
      parameters:
      - {name: max_bytes, in: query, schema: {type: integer, format: int64}}
      responses:
        '200': {description: OK, content: {text/plain: {schema: {type: string}}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/notebooks/run:
    post:
      operationId: runNotebookOnce
      summary: Run a notebook in a fresh sandbox; parameters is a JSON object
      parameters:
      - {name: parameters, in: query, schema: {type: string}}
      - {name: timeout, in: query, schema: {type: number}}
      - {name: allow_errors, in: query, schema: {type: boolean}}
      - {name: stream, in: query, schema: {type: boolean}}
      - {name: image, in: query, schema: {type: string}}
      - {name: profile, in: query, schema: {type: string}}
      - {name: replay, in: query, schema: {type: string}}
      - {name: workspace, in: query, schema: {type: string}}
      - {name: data_set, in: query, schema: {type: array, items: {type: string}}}
      - {name: allow, in: query, schema: {type: array, items: {type: string}}}
      - {name: private, in: query, schema: {type: array, items: {type: string}}}
      - {name: cwd, in: query, schema: {type: string}}
      - {name: max_file_bytes, in: query, schema: {type: integer, format: int64}}
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/Notebook'}}
          multipart/form-data:
            schema:
              type: object
              required: [request]
              properties:
                request: {$ref: '#/components/schemas/Notebook'}
                file: {$ref: '#/components/schemas/FileParts'}
                archive: {$ref: '#/components/schemas/ArchiveParts'}
      responses:
        '200':
          description: OK
          content:
            application/json: {schema: {$ref: '#/components/schemas/NotebookRun'}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/notebook:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: exportNotebook
      summary: Export the history as a notebook
      responses:
        '200':
          description: OK
          content: {application/x-ipynb+json: {schema: {$ref: '#/components/schemas/Notebook'}}}
        default: {$ref: '#/components/responses/Error'}
    post:
      operationId: runNotebook
      summary: Run a notebook in this session; parameters is a JSON object
      parameters:
      - {name: parameters, in: query, schema: {type: string}}
      - {name: timeout, in: query, schema: {type: number}}
      - {name: allow_errors, in: query, schema: {type: boolean}}
      - {name: stream, in: query, schema: {type: boolean}}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Notebook'}}}
      responses:
        '200':
          description: OK
          content:
            application/json: {schema: {$ref: '#/components/schemas/NotebookRun'}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/replay:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: replay
      summary: Replay the history in a fresh session, and compare outputs
      description: Gives 409 if the session began from a publication that is replaced or deleted, or has a named workspace.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: {timeout: {type: number}, stream: {type: boolean}}
      responses:
        '200':
          description: OK
          content:
            application/json: {schema: {$ref: '#/components/schemas/Replay'}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/hibernate:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: hibernate
      summary: Put the session to sleep
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/checkpoints:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: createCheckpoint
      summary: Save the state
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {name: {type: string}}}
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Checkpoint'}}}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listCheckpoints
      summary: List checkpoints
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - checkpoints
                properties: {checkpoints: {type: array, items: {$ref: '#/components/schemas/Checkpoint'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/checkpoints/{checkpoint}:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/checkpoint'}
    delete:
      operationId: deleteCheckpoint
      summary: Delete a checkpoint, by id or name
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/rollback:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: rollback
      summary: Return to a checkpoint, by default the newest
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {checkpoint: {type: string}}}
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/fork:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: fork
      summary: Copy the present state, or a checkpoint, into new sessions
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                count: {type: integer, format: int64}
                checkpoint: {type: string}
                reseed: {type: boolean}
      responses:
        '201':
          description: Created
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - sessions
                properties: {sessions: {type: array, items: {$ref: '#/components/schemas/Session'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/publish:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: publish
      summary: Offer a state for new sessions to start from
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required:
              - name
              properties: {name: {type: string}, checkpoint: {type: string}}
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Publication'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/publications:
    get:
      operationId: listPublications
      summary: List publications
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - publications
                properties: {publications: {type: array, items: {$ref: '#/components/schemas/Publication'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/publications/{name}:
    parameters:
    - {$ref: '#/components/parameters/name'}
    delete:
      operationId: unpublish
      summary: Remove a publication
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/files:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: downloadFile
      summary: Download a file, or one range of it
      parameters:
      - {name: path, in: query, required: true, schema: {type: string}}
      responses:
        '200':
          description: OK
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        '206':
          description: Partial Content
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        '304': {description: Not Modified}
        default: {$ref: '#/components/responses/Error'}
    put:
      operationId: uploadFile
      summary: Upload a file; mode is octal
      parameters:
      - {name: path, in: query, required: true, schema: {type: string}}
      - {name: mode, in: query, schema: {type: string}}
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/File'}}}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: removeFile
      summary: Delete a file or folder
      parameters:
      - {name: path, in: query, required: true, schema: {type: string}}
      - {name: recursive, in: query, schema: {type: boolean}}
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/files/stat:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: statFile
      summary: Describe a file
      parameters:
      - {name: path, in: query, schema: {type: string}}
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/File'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/files/list:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: listFiles
      summary: List a folder
      parameters:
      - {name: path, in: query, schema: {type: string}}
      - {name: depth, in: query, schema: {type: integer, format: int64}}
      - {name: limit, in: query, schema: {type: integer, format: int64}}
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - path
                - entries
                - truncated
                properties:
                  path: {type: string}
                  entries: {type: array, items: {$ref: '#/components/schemas/File'}}
                  truncated: {type: boolean}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/files/mkdir:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: makeFolder
      summary: Make a folder
      parameters:
      - {name: path, in: query, required: true, schema: {type: string}}
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/File'}}}
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/File'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/files/move:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: moveFile
      summary: Move or rename
      parameters:
      - {name: path, in: query, required: true, schema: {type: string}}
      - {name: to, in: query, required: true, schema: {type: string}}
      - {name: overwrite, in: query, schema: {type: boolean}}
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/File'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/files/archive:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: downloadArchive
      summary: Download a folder
      parameters:
      - {name: path, in: query, schema: {type: string}}
      - {name: format, in: query, schema: {type: string, enum: [tar, tar.gz, zip]}}
      responses:
        '200':
          description: OK
          content:
            application/x-tar: {schema: {type: string, format: binary}}
            application/gzip: {schema: {type: string, format: binary}}
            application/zip: {schema: {type: string, format: binary}}
        default: {$ref: '#/components/responses/Error'}
    put:
      operationId: uploadArchive
      summary: Unpack an archive into a folder
      parameters:
      - {name: path, in: query, schema: {type: string}}
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - path
                - entries
                properties: {path: {type: string}, entries: {type: integer, format: int64}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/commands:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: runCommand
      summary: Run a command
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/NewCommand'}}}
      responses:
        '200':
          description: OK
          content:
            application/json: {schema: {$ref: '#/components/schemas/CommandOutput'}}
            text/event-stream: {schema: {type: string}}
        '202':
          description: Accepted
          content: {application/json: {schema: {$ref: '#/components/schemas/Command'}}}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listCommands
      summary: List commands
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - commands
                properties: {commands: {type: array, items: {$ref: '#/components/schemas/Command'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/commands/{command}:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/command'}
    get:
      operationId: getCommand
      summary: Describe a command
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Command'}}}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: forgetCommand
      summary: Kill and forget a command
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/commands/{command}/output:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/command'}
    get:
      operationId: getCommandOutput
      summary: Read or stream a command's output
      parameters:
      - {name: offset, in: query, schema: {type: integer, format: int64}}
      - {name: encoding, in: query, schema: {type: string, enum: [text, base64]}}
      - {name: max_output_bytes, in: query, schema: {type: integer, format: int64}}
      - {name: wait, in: query, schema: {type: boolean}, description: Read to the command's end and keep the session awake until then}
      - {name: Last-Event-ID, in: header, schema: {type: integer, format: int64}}
      responses:
        '200':
          description: OK
          content:
            application/json: {schema: {$ref: '#/components/schemas/CommandOutput'}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: '#/components/responses/Error'}
  /v1/sessions/{id}/commands/{command}/input:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/command'}
    post:
      operationId: sendCommandInput
      summary: Write to a command's standard input; after 429 none of the bytes were taken, so send them again
      parameters:
      - {name: eof, in: query, schema: {type: boolean}}
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/commands/{command}/signal:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - {$ref: '#/components/parameters/command'}
    post:
      operationId: signalCommand
      summary: Send a signal, by default SIGKILL
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {signal: {type: string}}}
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/sessions/{id}/terminal:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: openTerminal
      summary: Open a terminal over WebSocket
      parameters:
      - {name: rows, in: query, schema: {type: integer, format: int64}}
      - {name: cols, in: query, schema: {type: integer, format: int64}}
      - {name: command, in: query, schema: {type: string}}
      - {name: cwd, in: query, schema: {type: string}}
      - {name: wait, in: query, schema: {type: boolean}, description: Keep the session awake until the command ends}
      - {name: attach, in: query, schema: {type: string}}
      - {name: offset, in: query, schema: {type: integer, format: int64}}
      responses: {'101': {description: Switching Protocols}, default: {$ref: '#/components/responses/Error'}}
  /v1/workspaces:
    get:
      operationId: listWorkspaces
      summary: List shared workspaces
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - workspaces
                properties: {workspaces: {type: array, items: {$ref: '#/components/schemas/Workspace'}}}
        default: {$ref: '#/components/responses/Error'}
    post:
      operationId: createWorkspace
      summary: Create a shared workspace
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required:
              - name
              properties: {name: {type: string}, quota_bytes: {type: integer, format: int64}}
      responses:
        '201':
          description: Created
          content: {application/json: {schema: {$ref: '#/components/schemas/Workspace'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/workspaces/{name}:
    parameters:
    - {$ref: '#/components/parameters/name'}
    get:
      operationId: getWorkspace
      summary: Describe a shared workspace
      responses:
        '200':
          description: OK
          content: {application/json: {schema: {$ref: '#/components/schemas/Workspace'}}}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteWorkspace
      summary: Delete a shared workspace that no session uses
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
  /v1/openapi.json:
    get:
      operationId: getOpenAPI
      summary: This document
      responses:
        '200': {description: OK, content: {application/json: {schema: {type: object}}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/node:
    get:
      operationId: getNode
      summary: Describe this gateway, for its operator
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - version
                - warm_kernels
                - snapshot_bytes
                properties:
                  version: {type: string}
                  warm_kernels: {type: integer, format: int64}
                  snapshot_bytes: {type: integer, format: int64}
        default: {$ref: '#/components/responses/Error'}
  /v1/node/drain:
    post:
      operationId: drainNode
      summary: Move the sessions of the node that answers to the other nodes, and wait until none is left
      responses:
        '204': {description: The node is empty}
        default: {$ref: '#/components/responses/Error'}
  /v1/nodes:
    get:
      operationId: listNodes
      summary: List the cluster's nodes for its operator, the one that answers first
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [nodes]
                properties:
                  nodes:
                    type: array
                    items:
                      type: object
                      additionalProperties: false
                      required: [name, host, address, version, sessions, memory_bytes, capacity_bytes, full, draining]
                      properties:
                        name: {type: string}
                        host: {type: string}
                        address: {type: string}
                        version: {type: string}
                        sessions: {type: integer}
                        memory_bytes: {type: integer, format: int64}
                        capacity_bytes: {type: integer, format: int64}
                        full: {type: boolean}
                        draining: {type: boolean}
        default: {$ref: '#/components/responses/Error'}
  /v1/runtimes:
    get:
      operationId: listRuntimes
      summary: List the versions of gVisor in use, for the operator
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required:
                - runtimes
                properties: {runtimes: {type: array, items: {$ref: '#/components/schemas/Runtime'}}}
        default: {$ref: '#/components/responses/Error'}
  /v1/runtimes/{gvisor}/retire:
    parameters:
    - {$ref: '#/components/parameters/gvisor'}
    post:
      operationId: retireRuntime
      summary: Retire an old gVisor, for the operator
      responses: {'204': {description: No Content}, default: {$ref: '#/components/responses/Error'}}
components:
  securitySchemes: {token: {type: http, scheme: bearer}}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    execution: {name: execution, in: path, required: true, schema: {type: string}}
    number: {name: number, in: path, required: true, schema: {type: integer, format: int64}}
    blob: {name: blob, in: path, required: true, schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}
    checkpoint: {name: checkpoint, in: path, required: true, schema: {type: string}}
    command: {name: command, in: path, required: true, schema: {type: string}}
    gvisor: {name: gvisor, in: path, required: true, schema: {type: string}}
  responses:
    Error:
      description: A refusal or failure, with its cause
      content: {application/json: {schema: {$ref: '#/components/schemas/Error'}}}
  schemas:
    Error:
      type: object
      additionalProperties: false
      required:
      - reason
      - message
      properties:
        reason: {type: string}
        message: {type: string}
        final: {type: boolean, description: The execution has ended with this refusal. Only a new one can succeed.}
    Limits:
      type: object
      additionalProperties: false
      properties:
        cpus: {type: number}
        memory_bytes: {type: integer, format: int64}
        disk_bytes: {type: integer, format: int64}
        processes: {type: integer, format: int64}
        disk_bytes_per_second: {type: integer, format: int64}
        file_bytes: {type: integer, format: int64}
        open_files: {type: integer, format: int64}
        connections: {type: integer, format: int64}
        connections_per_second: {type: number}
        execution_seconds: {type: number}
        cpu_seconds: {type: number}
        idle_seconds: {type: number}
        lifetime_seconds: {type: number}
        code_bytes: {type: integer, format: int64}
        output_bytes: {type: integer, format: int64}
        output_bytes_per_second: {type: integer, format: int64}
        history_bytes: {type: integer, format: int64}
    Network:
      type: object
      additionalProperties: false
      description: What a session may reach; an empty object is nothing. A request can only narrow it.
      properties:
        allow: {type: array, items: {type: string}, description: 'Hosts, wildcards and presets.'}
        private:
          type: array
          items: {type: string}
          description: Private addresses and ranges that an allowed host may have.
    Profile:
      type: object
      additionalProperties: false
      required:
      - name
      - default
      - limits
      - isolation
      - network
      - data_sets
      - credential_hosts
      properties:
        name: {type: string}
        limits: {$ref: '#/components/schemas/Limits'}
        isolation:
          type: object
          additionalProperties: false
          properties:
            hardened: {type: boolean}
            platform: {type: string}
            gpu: {type: boolean}
            trace: {type: boolean}
        network: {$ref: '#/components/schemas/Network'}
        data_sets: {type: array, items: {type: string}}
        credential_hosts: {type: array, items: {type: string}}
        default: {type: boolean}
    Origin:
      type: object
      additionalProperties: false
      required:
      - session
      - execution
      properties:
        session: {type: string}
        checkpoint: {type: string}
        execution: {type: integer, format: int64}
    NewSession:
      type: object
      additionalProperties: false
      properties:
        image: {type: string, description: An image or a publication.}
        env: {type: object, additionalProperties: {type: string}}
        cwd: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        limits: {$ref: '#/components/schemas/Limits'}
        lifetime: {type: number, description: Seconds until the session is deleted.}
        keep_awake: {type: boolean}
        profile: {type: string, description: One of GET /v1/profiles; by default the tenant's default.}
        network: {$ref: '#/components/schemas/Network'}
        replay:
          type: string
          description: A recording session whose HTTP exchanges are served in place of the network.
        workspace: {type: string, description: A named workspace to have as /workspace.}
        data_sets:
          type: array
          items: {type: string}
          description: Those of the profile's to mount beneath /data.
        record: {type: boolean, description: Record the HTTP exchanges.}
    SessionChange:
      type: object
      additionalProperties: false
      properties:
        labels: {type: object, additionalProperties: {type: string}}
        keep_awake: {type: boolean}
        lifetime: {type: number, description: Seconds from now; 0 is as long as the session's limits allow.}
        limits: {$ref: '#/components/schemas/Limits'}
        network: {$ref: '#/components/schemas/Network'}
    Session:
      type: object
      additionalProperties: false
      required:
      - id
      - image
      - image_id
      - language
      - state
      - labels
      - limits
      - profile
      - network
      - usage
      - keep_awake
      - executions
      - connections
      - created
      - last_activity
      properties:
        id: {type: string}
        image: {type: string}
        image_id: {type: string}
        node: {type: string, description: "The node that has the session, in a cluster"}
        notice: {type: string, description: A loss of state or a refusal that no cell has shown yet}
        language: {type: string}
        tuning:
          type: object
          description: Whether a Python kernel has the quick message path, and if not why
          additionalProperties: false
          required: ['on']
          properties: {'on': {type: boolean}, reason: {type: string}}
        state: {type: string, enum: [starting, idle, busy, hibernated, dead]}
        reason: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        limits: {$ref: '#/components/schemas/Limits'}
        profile: {type: string}
        network: {$ref: '#/components/schemas/Network'}
        recording: {type: string, enum: [record, replay]}
        workspace: {type: string}
        data_sets: {type: array, items: {type: string}}
        usage:
          type: object
          additionalProperties: false
          required:
          - memory_bytes
          - cpu_seconds
          properties: {memory_bytes: {type: integer, format: int64}, cpu_seconds: {type: number}}
        keep_awake: {type: boolean}
        parent: {$ref: '#/components/schemas/Origin'}
        executions: {type: integer, format: int64}
        queued: {type: integer, description: 'Cells and other requests that wait their turn.'}
        connections: {type: integer, format: int64}
        created: {type: string, format: date-time}
        last_activity: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        last_saved:
          type: object
          additionalProperties: false
          required:
          - created
          - execution
          properties:
            created: {type: string, format: date-time}
            execution: {type: integer, format: int64}
    Execute:
      type: object
      additionalProperties: false
      required:
      - code
      properties:
        code: {type: string}
        timeout: {type: number, description: Seconds from the start of the run; 30 by default.}
        inputs: {type: array, items: {type: string}, description: 'Answers to input(), in order.'}
        max_output_bytes: {type: integer, format: int64, description: From 1024 to 16777216; 1048576 by default.}
        stream: {type: boolean, description: Answer with server-sent events.}
        atomic: {type: boolean, description: Roll memory and private files back unless the code succeeds.}
        background: {type: boolean, description: Answer 202 at once.}
    ExecuteOnce:
      type: object
      additionalProperties: false
      required:
      - code
      properties:
        code: {type: string}
        timeout: {type: number, description: Seconds from the start of the run; 30 by default.}
        inputs: {type: array, items: {type: string}, description: 'Answers to input(), in order.'}
        max_output_bytes: {type: integer, format: int64, description: From 1024 to 16777216; 1048576 by default.}
        stream: {type: boolean, description: Answer with server-sent events.}
        image: {type: string}
        env: {type: object, additionalProperties: {type: string}}
        limits: {$ref: '#/components/schemas/Limits'}
        profile: {type: string, description: One of GET /v1/profiles; by default the tenant's default.}
        network: {$ref: '#/components/schemas/Network'}
        replay:
          type: string
          description: A recording session whose HTTP exchanges are served in place of the network.
        workspace: {type: string, description: A named workspace to have as /workspace.}
        data_sets:
          type: array
          items: {type: string}
          description: Those of the profile's to mount beneath /data.
        cwd: {type: string, description: The folder beneath /workspace that the code starts in.}
        files:
          type: array
          maxItems: 1000
          description: Put in the sandbox before the code runs.
          items:
            type: object
            additionalProperties: false
            required:
            - path
            properties:
              path: {type: string, description: Beneath /workspace.}
              content: {type: string}
              encoding: {type: string, enum: [text, base64], default: text}
        max_file_bytes:
          type: integer
          format: int64
          description: Bounds the contents of the files that come back. 16 MiB by default; up to 64 MiB, or 1 TiB with stream.
    FileParts:
      type: array
      items: {type: string, format: binary}
      description: These follow the part named request. Each part's filename is its path beneath /workspace.
    ArchiveParts:
      type: array
      items: {type: string, format: binary}
      description: These follow the part named request. Each is a tar, tar.gz or zip to unpack in /workspace.
    FileChange:
      type: object
      additionalProperties: false
      required:
      - path
      - change
      - size
      properties:
        path: {type: string}
        change: {type: string, enum: [created, changed, deleted]}
        size: {type: integer, format: int64}
        mode: {type: string, description: From a fresh sandbox. In octal.}
        content: {type: string, format: byte, description: 'From a fresh sandbox. A stream has it in file events instead.'}
        omitted: {type: string, description: Why a fresh sandbox's file does not come back.}
    Status: {type: string, enum: [queued, running, ok, error, aborted, timeout, cancelled]}
    Failure:
      type: object
      additionalProperties: false
      required:
      - name
      - value
      - traceback
      properties:
        name: {type: string}
        value: {type: string}
        traceback: {type: array, items: {type: string}, nullable: true}
    Blob:
      type: object
      additionalProperties: false
      required:
      - id
      - size
      properties: {id: {type: string}, size: {type: integer, format: int64}}
    Output:
      type: object
      additionalProperties: false
      required:
      - output_type
      properties:
        output_type: {type: string, enum: [stream, display_data, execute_result, error]}
        name: {type: string, enum: [stdout, stderr]}
        text: {type: string}
        data:
          type: object
          description: By MIME type. Tables are also application/vnd.cellblock.table+json, and figures application/vnd.cellblock.figure+json.
        metadata: {type: object}
        execution_count: {type: integer, format: int64}
        ename: {type: string}
        evalue: {type: string}
        traceback: {type: array, items: {type: string}}
        display_id: {type: string}
        widget: {type: string, description: 'The id of the widget that this is, or is part of.'}
        parts:
          type: array
          items: {$ref: '#/components/schemas/Output'}
          description: In events and the history, all that a widget with outputs or images shows. A result has these in the widget's place.
        aside: {type: boolean, description: A notebook would show this outside the cell.}
        blob: {$ref: '#/components/schemas/Blob'}
    Result:
      type: object
      additionalProperties: false
      required:
      - id
      - number
      - execution_count
      - status
      - stdout
      - stderr
      - result
      - error
      - outputs
      - truncated
      - variables
      - files
      - files_truncated
      - warnings
      - duration_ms
      properties:
        id: {type: string}
        number: {type: integer, format: int64, description: The place in the history; 0 while queued.}
        execution_count: {type: integer, format: int64, nullable: true}
        status: {$ref: '#/components/schemas/Status'}
        state:
          type: string
          enum:
          - kept
          - rolled_back
          - recovered
          - lost
          description: What became of the variables. Only rolled_back takes private files back too, unless the error says that the sandbox was lost.
        note: {type: string}
        stdout: {type: string}
        stderr: {type: string}
        result: {type: string, nullable: true, description: The last expression as text.}
        error: {allOf: [{$ref: '#/components/schemas/Failure'}], nullable: true}
        outputs: {type: array, items: {$ref: '#/components/schemas/Output'}}
        truncated:
          type: object
          additionalProperties: false
          required:
          - omitted_bytes
          properties: {omitted_bytes: {type: integer, format: int64}, url: {type: string}}
          nullable: true
        variables:
          type: object
          additionalProperties: false
          required:
          - added
          - changed
          - removed
          properties:
            added: {type: array, items: {$ref: '#/components/schemas/Variable'}}
            changed: {type: array, items: {$ref: '#/components/schemas/Variable'}}
            removed: {type: array, items: {type: string}}
            unlisted: {type: string, description: 'Names the limit that keeps variables out of the table, if one does.'}
        files: {type: array, items: {$ref: '#/components/schemas/FileChange'}}
        files_truncated: {type: boolean}
        warnings:
          type: array
          items:
            type: object
            additionalProperties: false
            required:
            - kind
            - line
            - message
            properties:
              kind: {type: string}
              line: {type: integer, format: int64}
              message: {type: string}
        duration_ms: {type: number}
        peak_memory_bytes: {type: integer, format: int64}
        from_history: {type: boolean, description: 'Variables, files and peak memory are no longer known.'}
    Execution:
      type: object
      additionalProperties: false
      required:
      - id
      - number
      - run
      - code
      - execution_count
      - status
      - started
      - duration_ms
      - outputs
      properties:
        id: {type: string}
        number: {type: integer, format: int64}
        run: {type: integer, format: int64}
        code: {type: string}
        silent: {type: boolean}
        execution_count: {type: integer, format: int64, nullable: true}
        status: {$ref: '#/components/schemas/Status'}
        started: {type: string, format: date-time}
        finished: {type: string, format: date-time}
        duration_ms: {type: number}
        error: {$ref: '#/components/schemas/Failure'}
        outputs: {type: array, items: {$ref: '#/components/schemas/Output'}}
        updated: {type: array, items: {type: integer}, description: The other executions whose displays or widgets it changed}
        undone: {type: boolean}
        erased: {type: boolean}
        lost: {type: boolean, description: "The store went back, and forgot the execution or its end."}
        more_outputs: {type: boolean}
        blob: {$ref: '#/components/schemas/Blob'}
    Column:
      type: object
      additionalProperties: false
      required:
      - name
      - dtype
      properties: {name: {type: string}, dtype: {type: string}}
    Variable:
      type: object
      additionalProperties: false
      required:
      - name
      - kind
      - type
      - preview
      - size
      - execution
      properties:
        name: {type: string}
        kind: {type: string}
        type: {type: string}
        preview: {type: string}
        size: {type: integer, format: int64}
        shape: {type: array, items: {type: integer, format: int64}}
        dtype: {type: string}
        columns: {type: array, items: {$ref: '#/components/schemas/Column'}}
        execution: {type: integer, format: int64}
    VariablePage:
      type: object
      additionalProperties: false
      required:
      - name
      - kind
      - type
      - preview
      - size
      - execution
      properties:
        name: {type: string}
        kind: {type: string}
        type: {type: string}
        preview: {type: string}
        size: {type: integer, format: int64}
        shape: {type: array, items: {type: integer, format: int64}}
        dtype: {type: string}
        columns: {type: array, items: {$ref: '#/components/schemas/Column'}}
        execution: {type: integer, format: int64}
        table: {$ref: '#/components/schemas/Table'}
    Heading:
      type: object
      additionalProperties: false
      required:
      - name
      - dtype
      properties:
        name: {type: string}
        dtype: {type: string}
        label: {nullable: true}
        timezone: {type: string}
        categories: {type: array, items: {nullable: true}}
        ordered: {type: boolean}
    Table:
      type: object
      additionalProperties: false
      required:
      - version
      - library
      - kind
      - shape
      - offset
      - columns
      - index_columns
      - column_levels
      - index
      - rows
      - truncated
      properties:
        version: {type: integer, format: int64}
        library: {type: string}
        kind: {type: string, enum: [dataframe, series, array]}
        shape: {type: array, items: {type: integer, format: int64}}
        offset: {type: integer, format: int64}
        columns: {type: array, items: {$ref: '#/components/schemas/Heading'}}
        index_columns: {type: array, items: {$ref: '#/components/schemas/Heading'}}
        column_levels: {type: array, items: {nullable: true}}
        index: {type: array, items: {type: array, items: {nullable: true}}}
        rows: {type: array, items: {type: array, items: {nullable: true}}}
        truncated:
          type: object
          additionalProperties: false
          required:
          - rows
          - columns
          - cells
          properties: {rows: {type: boolean}, columns: {type: boolean}, cells: {type: boolean}}
    Notebook:
      type: object
      description: A Jupyter notebook. Formats 3 and 4 are read, and 4.5 is written.
      required:
      - nbformat
    NotebookRun:
      type: object
      additionalProperties: false
      required:
      - status
      - image
      - failed_cell
      - error
      - duration_ms
      - notebook
      properties:
        status: {$ref: '#/components/schemas/Status'}
        image: {type: string, description: The image that ran it.}
        note: {type: string, description: "Says so in words, if no image has the notebook's kernel."}
        failed_cell: {type: integer, format: int64, nullable: true, description: An index into notebook.cells.}
        error: {allOf: [{$ref: '#/components/schemas/Failure'}], nullable: true}
        duration_ms: {type: number}
        notebook: {$ref: '#/components/schemas/Notebook'}
        files: {type: array, items: {$ref: '#/components/schemas/FileChange'}, description: From a fresh sandbox.}
        files_truncated: {type: boolean}
    Replay:
      type: object
      additionalProperties: false
      required:
      - same
      - different
      - skipped
      - executions
      properties:
        same: {type: integer, format: int64}
        different: {type: integer, format: int64}
        skipped: {type: integer, format: int64}
        executions: {type: array, items: {$ref: '#/components/schemas/Replayed'}}
    Replayed:
      type: object
      additionalProperties: false
      required:
      - number
      - code
      - outcome
      properties:
        number: {type: integer, format: int64}
        code: {type: string}
        outcome: {type: string, enum: [same, different, skipped]}
        reason: {type: string}
        differences:
          type: array
          items:
            type: object
            additionalProperties: false
            required:
            - part
            - original
            - replayed
            properties: {part: {type: string}, original: {type: string}, replayed: {type: string}}
    Checkpoint:
      type: object
      additionalProperties: false
      required:
      - id
      - name
      - created
      - execution
      - bytes
      properties:
        id: {type: string}
        name: {type: string}
        created: {type: string, format: date-time}
        execution: {type: integer, format: int64}
        bytes: {type: integer, format: int64}
        former_name: {type: string, description: 'The name that a later checkpoint took. This one goes when its room is needed.'}
    Publication:
      type: object
      additionalProperties: false
      required:
      - name
      - display_name
      - created
      - parent
      - bytes
      properties:
        name: {type: string}
        display_name: {type: string}
        created: {type: string, format: date-time}
        parent: {allOf: [{$ref: '#/components/schemas/Origin'}], nullable: true}
        bytes: {type: integer, format: int64}
    File:
      type: object
      additionalProperties: false
      required:
      - name
      - path
      - type
      - size
      - mode
      - modified
      properties:
        name: {type: string}
        path: {type: string}
        encoded_path: {type: string}
        type: {type: string, enum: [file, directory, symlink, other]}
        size: {type: integer, format: int64}
        mode: {type: string}
        modified: {type: string, format: date-time}
        target: {type: string}
        target_type: {type: string}
    NewCommand:
      type: object
      description: Give either command, for the shell, or argv.
      additionalProperties: false
      properties:
        command: {type: string}
        argv: {type: array, items: {type: string}}
        env: {type: object, additionalProperties: {type: string}}
        cwd: {type: string}
        stdin: {type: string}
        keep_stdin: {type: boolean}
        timeout: {type: number}
        background: {type: boolean}
        stream: {type: boolean}
        encoding: {type: string, enum: [text, base64]}
        max_output_bytes: {type: integer, format: int64}
    Command:
      type: object
      additionalProperties: false
      required:
      - id
      - pid
      - command
      - terminal
      - running
      - exit_code
      - timed_out
      - started
      - output_bytes
      properties:
        id: {type: string}
        pid: {type: integer, format: int64}
        command: {type: string}
        terminal: {type: boolean}
        running: {type: boolean}
        exit_code: {type: integer, format: int64, nullable: true}
        signal: {type: string}
        timed_out: {type: boolean}
        out_of_memory: {type: boolean, description: It was killed at the session's memory limit.}
        started: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        output_bytes: {type: integer, format: int64}
    CommandOutput:
      type: object
      additionalProperties: false
      required:
      - id
      - pid
      - command
      - terminal
      - running
      - exit_code
      - timed_out
      - started
      - output_bytes
      - stdout
      - stderr
      - truncated
      - dropped_bytes
      - next_offset
      properties:
        id: {type: string}
        pid: {type: integer, format: int64}
        command: {type: string}
        terminal: {type: boolean}
        running: {type: boolean}
        exit_code: {type: integer, format: int64, nullable: true}
        signal: {type: string}
        timed_out: {type: boolean}
        out_of_memory: {type: boolean, description: It was killed at the session's memory limit.}
        started: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        output_bytes: {type: integer, format: int64}
        stdout: {type: string}
        stderr: {type: string}
        truncated: {type: boolean}
        dropped_bytes: {type: integer, format: int64}
        next_offset: {type: integer, format: int64}
    Workspace:
      type: object
      additionalProperties: false
      required:
      - name
      - created
      - quota_bytes
      - used_bytes
      - external
      - sessions
      properties:
        name: {type: string}
        created: {type: string, format: date-time}
        quota_bytes: {type: integer, format: int64}
        used_bytes: {type: integer, format: int64}
        external: {type: boolean}
        sessions: {type: array, items: {type: string}}
    Runtime:
      type: object
      additionalProperties: false
      required:
      - gvisor
      - current
      - sessions
      - publications
      properties:
        gvisor: {type: string}
        current: {type: boolean}
        sessions: {type: array, items: {type: string}, nullable: true}
        publications: {type: array, items: {type: string}, nullable: true}
