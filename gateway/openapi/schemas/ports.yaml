PortOptions:
  type: object
  properties:
    public: &public {type: boolean, description: Lets in anyone who knows the address. A profile can forbid it.}
    host: &host
      type: string
      description: The Host header that the server gets, by default localhost:${PORT}. ${HOST} is the one that the client sent.
    https: &https {type: boolean, description: The server speaks TLS. Its certificate is not checked.}
NewPort:
  type: object
  required: [port]
  properties:
    port: {type: integer, minimum: 1, maximum: 65535}
    public: *public
    host: *host
    https: *https
Port:
  type: object
  required: [port, listening]
  properties:
    port: {type: integer}
    listening: {type: boolean}
    url: {type: string, description: Set if the port is open.}
    secret: {type: string, description: "A private port's, which is in the URL too. A program can send it as the header Cellblock-Secret."}
    public: *public
    host: *host
    https: *https
Ports:
  type: object
  required: [ports, complete]
  properties:
    ports: {type: array, items: {$ref: "#/components/schemas/Port"}}
    all: {$ref: "#/components/schemas/PortOptions"}
    complete: {type: boolean, description: "False if the session was not running, and so was not asked what is listening."}
