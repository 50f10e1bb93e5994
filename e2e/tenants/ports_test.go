package tenants_test

import "github.com/cellblock/cellblock/internal/tenants"

func addPortRows(add func(row, ...string)) {
	add(row{scope: tenants.Read, inSession: true, status: 404}, "GET …/ports")
	add(row{scope: tenants.Execute, inSession: true, status: 404}, "GET …/ports/{port}/connection")
	add(row{scope: tenants.Execute, status: 404}, "POST …/ports", "PUT …/ports/all", "DELETE …/ports/{port}")
}
