package api

import (
	_ "embed"
	"net/http"

	"go.yaml.in/yaml/v3"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/version"
)

//go:embed openapi.yaml
var openAPI []byte

func (f *face) describeAPI(w http.ResponseWriter, _ *web.Request) error {
	var document map[string]any
	if err := yaml.Unmarshal(openAPI, &document); err != nil {
		return err
	}
	document["info"].(map[string]any)["version"] = version.Number
	document["servers"] = []map[string]string{{"url": f.baseURL + "/"}}
	return web.WriteJSON(w, http.StatusOK, document)
}
