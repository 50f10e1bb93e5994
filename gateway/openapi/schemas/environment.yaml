Environment:
  type: object
  required: [has_kernel, cwd, packages]
  properties:
    has_kernel: {type: boolean, description: "False for an image that serves only commands, files and ports."}
    language: {type: string}
    cwd: {type: string}
    packages:
      type: array
      description: The image's best-known packages, and not all of them.
      items:
        type: object
        required: [name, version]
        properties:
          name: {type: string}
          version: {type: string}
    start: {type: string, description: The image's start command.}
