package api

import (
	"encoding/json"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/gateway/workspaces"
)

// This finds a misspelt schema, an ID that is taken, or a wildcard that a path lacks.
func TestTheRoutesMakeAValidDocument(t *testing.T) {
	router := web.NewRouter(web.Config{})
	Register(router, nil)
	RegisterBuilds(router, nil)
	workspaces.Register(router, nil)
	made, err := router.Document()
	if err != nil {
		t.Fatal(err)
	}
	text, err := json.Marshal(made)
	if err != nil {
		t.Fatal(err)
	}
	document, err := openapi3.NewLoader().LoadFromData(text)
	if err != nil {
		t.Fatal(err)
	}
	if err := document.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := document.Paths.Find("/v1/workspaces").Post.Extensions["x-scope"]; got != "manage" {
		t.Errorf("creating a workspace is documented with the scope %v", got)
	}
}
