PausePlan:
  type: object
  additionalProperties: false
  properties:
    after: {type: number, description: 'Seconds until the session pauses, counted again when it resumes; 0 is never.'}
    drop_memory: {type: boolean, description: Keep only the files.}
    auto_resume: {type: boolean, description: "Let a request to a port, or from E2B's SDKs, resume it."}
    at: {type: string, format: date-time, readOnly: true, description: When it is next due.}
PauseOptions:
  type: object
  additionalProperties: false
  properties:
    drop_memory: {type: boolean, description: 'Restart the kernel, which keeps only the files.'}
