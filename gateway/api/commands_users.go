package api

import (
	"slices"
	"strings"

	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

// withUsers lets each route on a session's files, and the terminal, name an account.
func withUsers(routes []web.Route) []web.Route {
	user := openapi.OneOf("user", kernels.UserAccount, kernels.RootAccount).Described("Who acts; by default, the image's user")
	for i, route := range routes {
		if _, rest, _ := strings.Cut(route.Pattern, " /v1/sessions/{id}/"); rest == "terminal" || strings.HasPrefix(rest+"/", "files/") {
			routes[i].Parameters = append(slices.Clone(route.Parameters), user)
		}
	}
	return routes
}
