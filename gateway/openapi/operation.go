// Package openapi makes the OpenAPI document from what the routes say of themselves,
// and from the schemas in schemas.yaml. It is the server's own package.
package openapi

import "maps"

// An Operation is what only the document needs to know of a route.
type Operation struct {
	// ID is the name of the route in clients that are generated from the document.
	ID                   string
	Summary, Description string
	Body                 Content
	BodyIsOptional       bool
	// Answers leaves out errors, which all routes give in one form.
	Answers Answers
}

// Answers are the bodies of a route's responses by status, and nil for none.
type Answers map[int]Content

// Content is the forms that a body can take: a schema for each media type.
type Content map[string]schema

type schema = map[string]any

func named(name string) schema { return schema{"$ref": "#/components/schemas/" + name} }

// As is a body of a media type, with a schema from schemas.yaml.
func As(mediaType, name string) Content { return Content{mediaType: named(name)} }

// JSON is a JSON body with a schema from schemas.yaml.
func JSON(name string) Content { return As("application/json", name) }

// List is a JSON object whose one key holds an array of a schema from schemas.yaml.
func List(key, name string) Content {
	return Content{"application/json": {
		"type": "object", "additionalProperties": false, "required": []string{key},
		"properties": schema{key: schema{"type": "array", "items": named(name)}},
	}}
}

// Text is a body of text.
func Text(mediaType string) Content { return Content{mediaType: {"type": "string"}} }

// Bytes is a binary body.
func Bytes(mediaType string) Content {
	return Content{mediaType: {"type": "string", "format": "binary"}}
}

// Events is a stream of server-sent events.
func Events() Content { return Text("text/event-stream") }

// Or is a body in the forms of both.
func (c Content) Or(other Content) Content {
	both := maps.Clone(c)
	maps.Copy(both, other)
	return both
}
