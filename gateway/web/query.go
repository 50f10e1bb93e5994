package web

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/gateway/openapi"
)

// checkingQuery refuses a query of which a part would be dropped in silence.
func checkingQuery(route *Route) Handler {
	known := slices.DeleteFunc(slices.Clone(route.Parameters), func(p openapi.Parameter) bool { return !p.IsInQuery() })
	isStrict := len(known) > 0 || route.isOwnAPI()
	return func(w http.ResponseWriter, r *Request) error {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			return Errorf(http.StatusBadRequest, "the query must be percent-encoded: %.200v", err)
		}
		for name, values := range query {
			switch at := slices.IndexFunc(known, func(p openapi.Parameter) bool { return p.Name == name }); {
			case !isStrict || name == "token":
			case at < 0:
				return unknownParameter(name, known)
			case len(values) > 1 && !known[at].IsRepeatable():
				return Errorf(http.StatusBadRequest, "the query can have %s only once", name)
			}
		}
		return route.Handler(w, r)
	}
}

func unknownParameter(name string, known []openapi.Parameter) error {
	var names []string
	for _, p := range known {
		names = append(names, p.Name)
	}
	takes := "none"
	if len(known) > 0 {
		takes = strings.Join(names, ", ") + ", percent-encoded"
	}
	return Errorf(http.StatusBadRequest, "this route has no parameter %.80q; it takes %s", name, takes)
}

// QueryNumber reads a whole number from the query, or 0 if it is absent.
func QueryNumber(r *Request, name string) (uint64, error) {
	query := r.URL.Query()
	if !query.Has(name) {
		return 0, nil
	}
	number, err := strconv.ParseUint(query.Get(name), 10, 62)
	if err != nil {
		return 0, Errorf(http.StatusBadRequest, "%s must be a whole number, zero or more, not %.40q", name, query.Get(name))
	}
	return number, nil
}

// QuerySwitch reads true or false from the query, or false if it is absent.
func QuerySwitch(r *Request, name string) (bool, error) {
	query := r.URL.Query()
	isOn, err := strconv.ParseBool(query.Get(name))
	if err != nil && query.Has(name) {
		return false, Errorf(http.StatusBadRequest, "%s must be true or false, not %.40q", name, query.Get(name))
	}
	return isOn, nil
}
