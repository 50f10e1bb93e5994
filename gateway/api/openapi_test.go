package api

import (
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/gateway/workspaces"
)

func queryOf(operation *openapi3.Operation) (names []string) {
	for _, parameter := range operation.Parameters {
		switch p := parameter.Value; {
		case p.In != openapi3.ParameterInQuery:
		case p.Schema.Value.Type.Is(openapi3.TypeArray):
			names = append(names, p.Name+web.Repeatable)
		default:
			names = append(names, p.Name)
		}
	}
	slices.Sort(names)
	return names
}

func TestTheDocumentHasExactlyTheRoutes(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData(openAPI)
	if err != nil {
		t.Fatal(err)
	}
	if err := document.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	router := web.NewRouter(web.Config{})
	Register(router, nil)
	workspaces.Register(router, nil)
	var documented []string
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			route := method + " " + path
			documented = append(documented, route)
			taken := slices.DeleteFunc(slices.Sorted(slices.Values(router.Parameters(route))), func(name string) bool { return name == web.SequelMark })
			if listed := queryOf(operation); !slices.Equal(taken, listed) {
				t.Errorf("%s takes %q, and openapi.yaml lists %q", route, taken, listed)
			}
		}
	}
	for _, route := range router.Patterns() {
		if strings.Contains(route, " /v1/") && !slices.Contains(documented, route) {
			t.Errorf("%s is missing from openapi.yaml", route)
		}
	}
	for _, route := range documented {
		if !slices.Contains(router.Patterns(), route) {
			t.Errorf("%s is in openapi.yaml, and is not served", route)
		}
	}
}
