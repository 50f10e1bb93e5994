package e2b_test

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/imagetest"
)

func TestTemplates(t *testing.T) {
	shell := imagetest.Shell(t)
	registry := imagetest.Registry(t, map[string]v1.Image{"shell:1": shell, "private/shell:1": shell})
	g := harness.Start(t, "--allow-registry", registry, "--allow-private", "127.0.0.1")
	for _, part := range []string{"templates", "template_sandboxes"} {
		t.Run(part, func(t *testing.T) {
			runSDK(t, g, part+".test.js", "REGISTRY="+registry, "REGISTRY_USER="+imagetest.User, "REGISTRY_PASSWORD="+imagetest.Password)
		})
	}
}
