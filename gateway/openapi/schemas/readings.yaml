Reading:
  type: object
  additionalProperties: false
  required: [time, cpus, memory_bytes, disk_bytes]
  properties:
    time: {type: string, format: date-time}
    cpus: {type: number, description: How many were kept busy since the reading before.}
    memory_bytes: {type: integer, format: int64}
    disk_bytes: {type: integer, format: int64, description: The private files.}
