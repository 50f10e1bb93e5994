package openapi

// A Parameter is a name that a route takes in its query, unless it is put in a header
// or the path. A wildcard of the path needs one only if it is not a string.
type Parameter struct {
	Name string

	in, description string
	schema          schema
	isRequired      bool
	isInternal      bool
}

func inQuery(name string, s schema) Parameter { return Parameter{Name: name, in: "query", schema: s} }

// String is any text.
func String(name string) Parameter { return inQuery(name, schema{"type": "string"}) }

// Strings is text that may be given many times.
func Strings(name string) Parameter {
	return inQuery(name, schema{"type": "array", "items": schema{"type": "string"}})
}

// OneOf is one of some words.
func OneOf(name string, words ...string) Parameter {
	return inQuery(name, schema{"type": "string", "enum": words})
}

// Integer is a whole number.
func Integer(name string) Parameter {
	return inQuery(name, schema{"type": "integer", "format": "int64"})
}

// Number may have a fraction.
func Number(name string) Parameter { return inQuery(name, schema{"type": "number"}) }

// Boolean is true or false.
func Boolean(name string) Parameter { return inQuery(name, schema{"type": "boolean"}) }

// Internal is sent only by other nodes, and is left out of the document.
func Internal(name string) Parameter { return Parameter{Name: name, in: "query", isInternal: true} }

// Required marks a parameter that the handler refuses to go without.
func (p Parameter) Required() Parameter {
	p.isRequired = true
	return p
}

// Described adds an explanation.
func (p Parameter) Described(text string) Parameter {
	p.description = text
	return p
}

// InHeader makes it a header.
func (p Parameter) InHeader() Parameter {
	p.in = "header"
	return p
}

// InPath makes it the wildcard of that name.
func (p Parameter) InPath() Parameter {
	p.in, p.isRequired = "path", true
	return p
}

// IsInQuery reports whether it is a name in the query.
func (p Parameter) IsInQuery() bool { return p.in == "query" }

// IsRepeatable reports whether it may be given many times.
func (p Parameter) IsRepeatable() bool { return p.schema["type"] == "array" }
