package web

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Repeatable ends the name of a route's parameter that may be given many times.
const Repeatable = "[]"

// checkingQuery refuses a query of which a part would be dropped in silence. Routes
// of other projects' protocols declare no parameters, and may be sent any.
func checkingQuery(pattern string, parameters []string, handler Handler) Handler {
	isStrict := len(parameters) > 0 || strings.Contains(pattern, " /v1/")
	return func(w http.ResponseWriter, r *Request) error {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			return Errorf(http.StatusBadRequest, "the query must be percent-encoded: %.200v", err)
		}
		for name, values := range query {
			switch {
			case !isStrict || name == "token" || slices.Contains(parameters, name+Repeatable):
			case !slices.Contains(parameters, name) || strings.HasSuffix(name, Repeatable):
				return unknownParameter(name, parameters)
			case len(values) > 1:
				return Errorf(http.StatusBadRequest, "the query can have %s only once", name)
			}
		}
		return handler(w, r)
	}
}

func unknownParameter(name string, known []string) error {
	takes := "none"
	if len(known) > 0 {
		takes = strings.ReplaceAll(strings.Join(known, ", "), Repeatable, "") + ", percent-encoded"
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
