package api

import (
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/ports"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

type portsFace struct {
	router *web.Router
	site   ports.Site
}

// RegisterPorts adds the routes of ports. A token for one session can't open any, since the URL would outlive it.
func RegisterPorts(router *web.Router, site ports.Site) {
	f, inSession := portsFace{router, site}, router.InSession
	router.Add([]web.Route{
		{
			Pattern: "POST /v1/sessions/{id}/ports", Scope: tenants.Execute, Relay: web.ToOwner,
			Handler: inSession(f.open),
			Doc: doc{
				ID: "openPort", Summary: "Give a port a URL",
				Description: "Nothing need listen on it yet. A port that is open keeps its secret.",
				Body:        openapi.JSON("NewPort"),
				Answers:     answers{200: openapi.JSON("Port"), 201: openapi.JSON("Port")},
			},
		},
		{
			Pattern: "PUT /v1/sessions/{id}/ports/all", Scope: tenants.Execute, Relay: web.ToOwner,
			Handler: inSession(openAllPorts),
			Doc: doc{
				ID: "openAllPorts", Summary: "Give every port a URL, each with its own secret",
				Body: openapi.JSON("PortOptions"), BodyIsOptional: true,
				Answers: answers{204: nil},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/ports", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler:    inSession(f.list),
			Parameters: parameters{openapi.Boolean("wake").Described("With false, a sleeping session lists only what is open")},
			Doc: doc{
				ID: "listPorts", Summary: "List the ports that are listening or open",
				Description: "Only a token that could open a port sees its secret.",
				Answers:     answers{200: openapi.JSON("Ports")},
			},
		},
		{
			Pattern: "DELETE /v1/sessions/{id}/ports/{port}", Scope: tenants.Execute, Relay: web.ToOwner,
			Handler: inSession(closePort),
			Doc:     doc{ID: "closePort", Summary: "End the URL and the connections of a port, or of all", Answers: answers{204: nil}},
		},
		{
			Pattern: "GET /v1/sessions/{id}/ports/{port}/connection", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(f.forward),
			Doc: doc{
				ID: "connectToPort", Summary: "Carry a TCP connection to any port over WebSocket",
				Description: `Binary messages are its bytes, and the text message "end" ends one direction.`,
				Answers:     answers{101: nil},
			},
		},
	}...)
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, web.Errorf(http.StatusBadRequest, "port must be from 1 to %d, not %.40s", math.MaxUint16, text)
	}
	return uint16(port), nil
}

func asOpened(port uint16, o client.PortOptions) session.OpenPort {
	return session.OpenPort{Port: port, Public: o.Public, Host: o.Host, HTTPS: o.HTTPS}
}

func (f portsFace) describe(r *web.Request, k *kernels.Kernel, opened session.OpenPorts, port uint16, listening []uint16) client.Port {
	model, site := client.Port{Port: int(port), Listening: slices.Contains(listening, port)}, f.site.SeenFrom(r.Host)
	open, isOpen := opened.Find(port)
	if !isOpen {
		return model
	}
	model.URL, model.Public, model.Host, model.HTTPS = site.URL(k.ID(), port), open.Public, open.Host, open.HTTPS
	if !open.Public && r.Scope.Covers(tenants.Execute) && r.OnlySession == "" {
		model.Secret = f.router.Tokens.PortSecret(k.ID(), port, open.Salt)
		model.URL = site.SecretURL(k.ID(), port, model.Secret)
	}
	return model
}

func (f portsFace) open(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body struct {
		Port int64 `json:"port"`
		client.PortOptions
	}
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	port, err := parsePort(strconv.FormatInt(body.Port, 10))
	if err != nil {
		return err
	}
	listening, _, err := k.Listeners(r.Context(), true)
	if err != nil {
		return err
	}
	status := http.StatusCreated
	if _, wasOpen := k.OpenPorts().Own(port); wasOpen {
		status = http.StatusOK
	}
	if err := k.OpenPort(asOpened(port, body.PortOptions), r.TokenName); err != nil {
		return err
	}
	w.Header().Set("Cache-Control", "no-store")
	return web.WriteJSON(w, status, f.describe(r, k, k.OpenPorts(), port, listening))
}

func openAllPorts(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body client.PortOptions
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	if _, _, err := k.Listeners(r.Context(), true); err != nil { // its guest may have no ports
		return err
	}
	return web.NoContent(w, k.OpenPort(asOpened(session.AllPorts, body), r.TokenName))
}

func (f portsFace) list(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	mayWake, err := web.QuerySwitch(r, "wake")
	if err != nil {
		return err
	}
	listening, areKnown, err := k.Listeners(r.Context(), mayWake || !r.URL.Query().Has("wake"))
	if err != nil {
		return err
	}
	body := struct {
		Ports      []client.Port       `json:"ports"`
		All        *client.PortOptions `json:"all,omitempty"`
		IsComplete bool                `json:"complete"`
	}{Ports: []client.Port{}, IsComplete: areKnown}
	opened, numbers := k.OpenPorts(), map[uint16]bool{}
	for _, port := range listening {
		numbers[port] = true
	}
	for _, open := range opened {
		if open.Port == session.AllPorts {
			body.All = &client.PortOptions{Public: open.Public, Host: open.Host, HTTPS: open.HTTPS}
		} else {
			numbers[open.Port] = true
		}
	}
	for _, port := range slices.Sorted(maps.Keys(numbers)) {
		body.Ports = append(body.Ports, f.describe(r, k, opened, port, listening))
	}
	w.Header().Set("Cache-Control", "no-store")
	return web.WriteJSON(w, http.StatusOK, body)
}

func closePort(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	if r.PathValue("port") == "all" {
		return web.NoContent(w, k.ClosePort(session.AllPorts, r.TokenName))
	}
	port, err := parsePort(r.PathValue("port"))
	if err != nil {
		return err
	}
	return web.NoContent(w, k.ClosePort(port, r.TokenName))
}
