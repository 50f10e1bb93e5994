package web

import "net/http"

// This file is for requests to a sandbox's ports, which match no route and need no token.

// ServeUnrouted gives a handler the deadlines and the metrics that a route has, under a name.
func (router *Router) ServeUnrouted(w http.ResponseWriter, r *http.Request, name string, handler Handler) {
	r.Pattern = name
	router.serve(w, r, func(w *response, r *http.Request) error { return handler(w, &Request{Request: r}) })
}

// RecordRefusal adds a request that was not let in to the audit log, within its bound.
func (router *Router) RecordRefusal(r *Request, err error) {
	router.recordRefusal(r.Request, r.Caller, r.Pattern, err)
}

// Cut fails a handler's reads and writes, those under way too.
func Cut(w http.ResponseWriter) { w.(*response).cut() }
