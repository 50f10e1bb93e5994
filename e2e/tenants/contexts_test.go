package tenants_test

import "github.com/cellblock/cellblock/internal/tenants"

func contextRows() []row {
	rows := []row{{pattern: "GET /v1/sessions/{id}/contexts", scope: tenants.Read, inSession: true, status: 404}}
	for _, pattern := range []string{"POST /v1/sessions/{id}/contexts", "POST /v1/sessions/{id}/contexts/{context}/restart", "DELETE /v1/sessions/{id}/contexts/{context}"} {
		rows = append(rows, row{pattern: pattern, scope: tenants.Execute, inSession: true, status: 404})
	}
	for _, pattern := range []string{"GET /contexts", "POST /contexts", "POST /contexts/{context}/restart", "DELETE /contexts/{context}"} {
		rows = append(rows, row{pattern: pattern, scope: tenants.Execute, inSession: true, status: 502, headers: []string{"E2b-Sandbox-Id", "{id}"}})
	}
	return rows
}
