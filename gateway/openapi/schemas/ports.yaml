Port:
  type: object
  required: [port, listening]
  properties:
    port: {type: integer}
    listening: {type: boolean}
    url: {type: string, description: Set if the port is open.}
    public: {type: boolean}
