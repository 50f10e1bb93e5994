package openapi

import (
	"embed"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/version"
)

//go:embed schemas.yaml
var frame []byte

// subjects has further files of schemas, each for one subject.
//
//go:embed schemas
var subjects embed.FS

var wildcard = regexp.MustCompile(`\{(\w+)\}`)

type object = map[string]any

// A Document is an OpenAPI document, to be encoded as JSON.
type Document object

// New makes a document without routes, for a gateway at a base URL.
func New(baseURL string) (Document, error) {
	var document object
	files, err := subjects.ReadDir("schemas")
	if err = errors.Join(err, yaml.Unmarshal(frame, &document)); err != nil {
		return nil, err
	}
	for _, file := range files {
		var schemas object
		text, err := subjects.ReadFile("schemas/" + file.Name())
		if err = errors.Join(err, yaml.Unmarshal(text, &schemas)); err != nil {
			return nil, err
		}
		maps.Copy(document["components"].(object)["schemas"].(object), schemas)
	}
	document["info"].(object)["version"] = version.Number
	document["servers"] = []object{{"url": baseURL + "/"}}
	document["paths"] = map[string]object{}
	return document, nil
}

// Add describes the route with a pattern such as "GET /v1/sessions/{id}".
func (d Document) Add(pattern string, scope tenants.Scope, takesSessionTokens bool, parameters []Parameter, o Operation) {
	method, path, _ := strings.Cut(pattern, " ")
	responses := object{"default": object{"$ref": "#/components/responses/Error"}}
	for status, content := range o.Answers {
		response := object{"description": http.StatusText(status)}
		if content != nil {
			response["content"] = content.describe()
		}
		responses[strconv.Itoa(status)] = response
	}
	operation := object{"operationId": o.ID, "summary": o.Summary, "responses": responses, "x-scope": scope, "x-session-tokens": takesSessionTokens}
	if o.Description != "" {
		operation["description"] = o.Description
	}
	if described := describeParameters(path, parameters); described != nil {
		operation["parameters"] = described
	}
	if o.Body != nil {
		operation["requestBody"] = object{"required": !o.BodyIsOptional, "content": o.Body.describe()}
	}
	paths := d["paths"].(map[string]object)
	if paths[path] == nil {
		paths[path] = object{}
	}
	paths[path][strings.ToLower(method)] = operation
}

func (c Content) describe() object {
	forms := object{}
	for mediaType, schema := range c {
		forms[mediaType] = object{"schema": schema}
	}
	return forms
}

func describeParameters(path string, listed []Parameter) (described []object) {
	var unlisted []Parameter
	for _, match := range wildcard.FindAllStringSubmatch(path, -1) {
		if !slices.ContainsFunc(listed, func(p Parameter) bool { return p.in == "path" && p.Name == match[1] }) {
			unlisted = append(unlisted, String(match[1]).InPath())
		}
	}
	for _, p := range slices.Concat(unlisted, listed) {
		if p.isInternal {
			continue
		}
		parameter := object{"name": p.Name, "in": p.in, "required": p.isRequired, "schema": p.schema}
		if p.description != "" {
			parameter["description"] = p.description
		}
		described = append(described, parameter)
	}
	return described
}
