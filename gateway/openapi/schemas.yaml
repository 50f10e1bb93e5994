# The OpenAPI document without its paths, which are made from the routes.
openapi: 3.0.3
info:
  title: Cellblock
  version: set when served
  description: >-
    Sandboxed Jupyter kernels for agents. A query parameter that a route does not list, other than token,
    is refused with 400. So is a second value of one that is not an array. x-scope is the scope that a token
    needs for a route, and x-session-tokens says whether a token for a single session may use it.
security:
- {token: []}
components:
  securitySchemes: {token: {type: http, scheme: bearer}}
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
      - undo_steps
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
        undo_steps: {type: integer, description: How many undo steps a session keeps; 0 turns undo off.}
        root: {type: boolean, description: "Whether callers may act as root, and make sessions with sudo."}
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
        pause: {$ref: '#/components/schemas/PausePlan'}
        traffic: {$ref: '#/components/schemas/Traffic'}
        keep_awake: {type: boolean}
        sudo: {type: boolean, description: Let code become root with sudo. The profile must allow root.}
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
        pause: {$ref: '#/components/schemas/PausePlan'}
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
        paused: {type: boolean}
        pause: {$ref: '#/components/schemas/PausePlan'}
        traffic: {$ref: '#/components/schemas/Traffic'}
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
        sudo: {type: boolean}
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
        context: {type: string, description: The id of a context to run in.}
        language: {type: string, description: Run in this language's default context.}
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
        language: {type: string, description: By default that of the image's own kernel.}
        image: {type: string}
        sudo: {type: boolean, description: Let code become root with sudo.}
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
          description: >-
            By MIME type. Tables are also application/vnd.cellblock.table+json, figures application/vnd.cellblock.figure+json,
            and dicts, lists and tuples application/vnd.cellblock.value+json.
          additionalProperties: true
          properties:
            application/vnd.cellblock.chart+json: {$ref: '#/components/schemas/Chart'}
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
        context: {type: string, description: The context that ran the code. It is then not in the history.}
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
        undoable: {type: boolean, description: A rollback or a fork can have this number as its before.}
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
        metadata: {type: object, additionalProperties: {type: string}}
    NewCommand:
      type: object
      description: Give either command, for the shell, or argv.
      additionalProperties: false
      properties:
        command: {type: string}
        argv: {type: array, items: {type: string}}
        env: {type: object, additionalProperties: {type: string}}
        cwd: {type: string}
        user: {type: string, enum: [user, root], description: "By default, the image's user."}
        stdin: {type: string}
        keep_stdin: {type: boolean}
        timeout: {type: number}
        background: {type: boolean}
        stream: {type: boolean}
        encoding: {type: string, enum: [text, base64]}
        max_output_bytes: {type: integer, format: int64}
    Queue:
      type: object
      additionalProperties: false
      required: [executions, total]
      properties:
        executions: {type: array, items: {$ref: '#/components/schemas/QueuedExecution'}}
        total: {type: integer, description: Counts those on other pages too.}
    QueuedExecution:
      type: object
      additionalProperties: false
      required: [id, number, status, code, code_bytes, accepted, atomic, from_notebook]
      properties:
        id: {type: string}
        number: {type: integer, format: int64, description: The place in the history; 0 while queued.}
        status: {$ref: '#/components/schemas/Status'}
        code: {type: string, description: At most its first 2 KiB.}
        code_bytes: {type: integer, description: The size of all of the code.}
        accepted: {type: string, format: date-time}
        atomic: {type: boolean}
        from_notebook: {type: boolean, description: A Jupyter client sent it.}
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
        user: {type: string, enum: [user, root]}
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
        user: {type: string, enum: [user, root]}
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
    NewToken:
      type: object
      additionalProperties: false
      properties:
        lifetime: {type: number, description: 'Seconds: 900 by default, and at most 86400.'}
        scope: {type: string, enum: [read, execute]}
    Token:
      type: object
      additionalProperties: false
      required: [token, scope, expires]
      properties:
        token: {type: string}
        scope: {type: string, enum: [read, execute]}
        expires: {type: string, format: date-time}
    ExecuteOnceForm:
      type: object
      required: [request]
      properties:
        request: {$ref: '#/components/schemas/ExecuteOnce'}
        file: {$ref: '#/components/schemas/FileParts'}
        archive: {$ref: '#/components/schemas/ArchiveParts'}
    HistoryPage:
      type: object
      additionalProperties: false
      required: [executions, more]
      properties:
        executions: {type: array, items: {$ref: '#/components/schemas/Execution'}}
        more: {type: boolean}
    Object:
      type: object
    VariableList:
      type: object
      additionalProperties: false
      required: [tracked, variables]
      properties:
        tracked: {type: boolean}
        unlisted: {type: string, description: 'Names the limit that keeps variables out of the table, if one does.'}
        variables: {type: array, items: {$ref: '#/components/schemas/Variable'}}
    NotebookForm:
      type: object
      required: [request]
      properties:
        request: {$ref: '#/components/schemas/Notebook'}
        file: {$ref: '#/components/schemas/FileParts'}
        archive: {$ref: '#/components/schemas/ArchiveParts'}
    NewReplay:
      type: object
      additionalProperties: false
      properties:
        timeout: {type: number}
        stream: {type: boolean}
    NewCheckpoint:
      type: object
      additionalProperties: false
      properties:
        name: {type: string}
    Rollback:
      type: object
      additionalProperties: false
      properties:
        checkpoint: {type: string}
        before: {type: integer, format: int64, minimum: 1, description: 'The number of an undoable execution, in place of checkpoint.'}
    Fork:
      type: object
      additionalProperties: false
      properties:
        count: {type: integer, format: int64}
        checkpoint: {type: string}
        before: {type: integer, format: int64, minimum: 1, description: 'The number of an undoable execution, in place of checkpoint.'}
        reseed: {type: boolean, description: Give each fork its own random state.}
        labels: {type: object, additionalProperties: {type: string}, description: Set on top of the parent's.}
        lifetime:
          type: number
          description: Seconds from now; 0 is as long as the parent's limits allow. By default a fork expires with its parent.
    Take:
      type: object
      additionalProperties: false
      required: [fork]
      properties:
        fork: {type: string, description: The id of a session that was forked from this one.}
    Deletions:
      type: object
      additionalProperties: false
      required: [deleted, failed]
      properties:
        deleted: {type: array, items: {type: string}, description: The sessions' ids.}
        failed:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [id, status, message]
            properties:
              id: {type: string}
              status: {type: integer, description: The HTTP status that deleting it alone would have given.}
              message: {type: string}
    NewPublication:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string}
        checkpoint: {type: string}
        drop_memory: {type: boolean, description: 'Publish the files alone, with a clean kernel.'}
    Listing:
      type: object
      additionalProperties: false
      required: [path, entries, truncated]
      properties:
        path: {type: string}
        entries: {type: array, items: {$ref: '#/components/schemas/File'}}
        truncated: {type: boolean}
    Unpacked:
      type: object
      additionalProperties: false
      required: [path, entries]
      properties:
        path: {type: string}
        entries: {type: integer, format: int64}
    Signal:
      type: object
      additionalProperties: false
      properties:
        signal: {type: string}
    Gateway:
      type: object
      additionalProperties: false
      required: [version, warm_kernels, snapshot_bytes]
      properties:
        version: {type: string}
        warm_kernels: {type: integer, format: int64}
        snapshot_bytes: {type: integer, format: int64}
    Node:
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
    NewWorkspace:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string}
        quota_bytes: {type: integer, format: int64}
