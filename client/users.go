package client

import (
	"net/url"
	"strings"
)

// As gives a handle whose commands, terminals and files are those of "root" or of "user". With "" they
// are the image's user's. Root needs a profile that allows it. Cells always run as the user.
func (s *Session) As(user string) *Session {
	as := *s
	as.user = user
	return &as
}

// withUser names the handle's account on the routes that take one in their query.
func (s *Session) withUser(route string, query url.Values) url.Values {
	if s.user == "" || query.Has("user") || (route != "/terminal" && !strings.HasPrefix(route+"/", "/files/")) {
		return query
	}
	if query == nil {
		query = url.Values{}
	}
	query.Set("user", s.user)
	return query
}
