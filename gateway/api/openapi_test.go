package api

import (
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/gateway/workspaces"
)

func TestTheDocumentHasExactlyTheRoutes(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData(openAPI)
	if err != nil {
		t.Fatal(err)
	}
	if err := document.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	var documented []string
	for path, item := range document.Paths.Map() {
		for method := range item.Operations() {
			documented = append(documented, method+" "+path)
		}
	}
	router := web.NewRouter(web.Config{})
	Register(router, nil)
	workspaces.Register(router, nil)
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
