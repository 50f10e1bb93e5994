package tenants_test

import (
	"strings"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/tenants"
)

// ownersImage has ownersName in it, so that no answer to a stranger may show it.
const ownersImage = ownersName + ".image"

func buildRows(add func(row, ...string)) {
	const read, manage = tenants.Read, tenants.Manage
	add(row{kind: listing, scope: read, status: 200}, "GET /v1/builds", "GET /v1/images")
	add(row{kind: general, scope: manage, status: 201}, "POST /v1/builds/contexts")
	add(row{kind: general, scope: manage, status: 204}, "DELETE /v1/builds/cache")
	add(row{scope: manage, status: 404, body: `{"name": "a", "dockerfile": "FROM scratch", "context": "{context}"}`}, "POST /v1/builds")
	add(row{scope: read, status: 404}, "GET /v1/builds/{build}", "GET /v1/builds/{build}/log", "GET /v1/images/{image}")
	add(row{scope: manage, status: 404}, "POST /v1/builds/{build}/cancel", "DELETE /v1/images/{image}")
	add(row{scope: manage, status: 404, body: `{"tags": ["a"]}`}, "POST /v1/images/{image}/tags")

	// E2B
	add(row{kind: general, scope: manage, status: 202, body: `{"name": "a"}`}, "POST /v3/templates")
	add(row{kind: general, scope: manage, status: 201}, "GET /templates/{template}/files/{hash}")
	add(row{kind: public, status: 403}, "PUT /templates/uploads/{ticket}")
	add(row{scope: manage, status: 404, body: `{"fromImage": "scratch"}`}, "POST /v2/templates/{template}/builds/{build}")
	add(row{scope: read, status: 404}, "GET /templates/{template}/builds/{build}/status", "GET /templates/{template}/{part}")
	add(row{scope: manage, status: 404, body: `{"target": "{image}", "name": "{image}", "tags": ["default"]}`}, "POST /templates/tags", "DELETE /templates/tags")
}

// furnishBuilds gives a tenant an image, its build and an upload, and names others that never existed.
func furnishBuilds(owner caller, owned, madeUp things) {
	build := owner.call("POST", "/v1/builds", object{"name": ownersImage, "dockerfile": "FROM scratch"}).Expect(202).Object()["id"].(string)
	harness.Eventually(owner.t, "the build succeeds", func() bool {
		return strings.Contains(owner.call("GET", "/v1/builds/"+build, nil).Text(), "succeeded")
	})
	owned["build"], madeUp["build"] = build, strings.Repeat("0", len(build))
	context := owner.call("POST", "/v1/builds/contexts", "").Expect(201).Object()["id"].(string)
	owned["context"], madeUp["context"] = context, strings.Repeat("x", len(context))
	for _, name := range []string{"image", "template"} {
		owned[name], madeUp[name] = ownersImage, madeUp["name"]+".image"
	}
	for _, th := range []things{owned, madeUp} {
		th["hash"], th["part"], th["ticket"] = "abc", "tags", "secret.owner"
	}
}
