Traffic:
  type: object
  additionalProperties: false
  description: The caller's own rules within the session's network, which can be changed either way.
  properties:
    deny: {type: array, items: {type: string}, description: 'Hosts, wildcards, addresses and ranges to close; * is all.'}
    except: {type: array, items: {type: string}, description: What stays open although deny matches it.}
    headers:
      type: object
      description: Headers to set on requests, by host and then by name. Answers leave their values empty.
      additionalProperties: {type: object, additionalProperties: {type: string}}
