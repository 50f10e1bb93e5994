BuildContext:
  type: object
  required: [id, bytes]
  properties:
    id: {type: string}
    bytes: {type: integer}
NewBuild:
  type: object
  required: [name, dockerfile]
  properties:
    name: {type: string, description: NAME or NAME:TAG.}
    tags: {type: array, items: {type: string}, description: 'With none here or in the name, the image gets the tag default.'}
    dockerfile: {type: string, description: Its text.}
    context: {type: string, description: The id of an uploaded context.}
    args: {type: object, additionalProperties: {type: string}}
    target: {type: string, description: The stage to build. By default the last.}
    kernel: {type: string, description: 'The kernelspec to run, if the image has several.'}
    start: {type: string, description: A script that runs in the background of each session.}
    ready: {type: string, description: A script that must succeed before a session counts as started.}
    profile: {type: string}
    no_cache: {type: boolean}
    logins:
      type: object
      description: By registry. They are not stored.
      additionalProperties:
        type: object
        required: [username, password]
        properties:
          username: {type: string}
          password: {type: string}
Build:
  type: object
  required: [id, name, tags, profile, state, created]
  properties:
    id: {type: string}
    name: {type: string}
    tags: {type: array, items: {type: string}}
    profile: {type: string}
    state: {type: string, enum: [waiting, queued, running, succeeded, failed, cancelled]}
    created: {type: string, format: date-time}
    ended: {type: string, format: date-time}
    image: {type: string, description: The id of what it made.}
    error: {type: string}
    line: {type: integer, description: The line of the Dockerfile that failed.}
BuildLog:
  type: object
  required: [build, lines]
  properties:
    build: {$ref: '#/components/schemas/Build'}
    lines:
      type: array
      items:
        type: object
        required: [number, time, text]
        properties:
          number: {type: integer}
          time: {type: string, format: date-time}
          text: {type: string}
          output: {type: boolean, description: A step printed it.}
Image:
  type: object
  required: [name, id, bytes, created, has_kernel]
  properties:
    name: {type: string}
    tag: {type: string, description: The gateway's own images have none.}
    id: {type: string}
    build: {type: string}
    bytes: {type: integer}
    created: {type: string, format: date-time}
    has_kernel: {type: boolean}
    language: {type: string}
ImageDetails:
  allOf:
    - $ref: '#/components/schemas/Image'
    - type: object
      properties:
        user: {type: string, enum: [root]}
        workdir: {type: string}
        start: {type: string}
        ready: {type: string}
        env: {type: object, additionalProperties: {type: string}}
        kernel: {type: object, description: Jupyter's kernel.json.}
        lock: {type: object, additionalProperties: {type: object, additionalProperties: {type: string}}}
ImageTags:
  type: object
  required: [tags]
  properties:
    tags: {type: array, items: {type: string}}
