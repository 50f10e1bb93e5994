CodeContext:
  type: object
  additionalProperties: false
  required: [id, language, kernelspec, cwd, user, state, default]
  properties:
    id: {type: string, description: The session's own kernel is main.}
    language: {type: string}
    kernelspec: {type: string}
    cwd: {type: string, description: Where its kernel starts.}
    user: {type: string, enum: [user, root]}
    state: {type: string, enum: [idle, busy, stopped], description: A stopped one starts a kernel for its next code.}
    default: {type: boolean, description: Marks the one that its kernelspec has without being asked.}
NewCodeContext:
  type: object
  additionalProperties: false
  properties:
    language: {type: string, description: By default that of the session's own kernel.}
    kernelspec: {type: string, description: In place of language.}
    cwd: {type: string, description: By default the session's. It is made if it is missing.}
    user: {type: string, enum: [user, root], description: Root needs a session that was made with sudo.}
