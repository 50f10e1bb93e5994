package tenants_test

import "github.com/cellblock/cellblock/internal/tenants"

func environmentRows() []row {
	return []row{
		{pattern: "GET /v1/environment", scope: tenants.Read, status: 404, query: "image={name}"},
		{pattern: "GET /v1/sessions/{id}/environment", scope: tenants.Read, inSession: true, status: 404},
	}
}
