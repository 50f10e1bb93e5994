package api

import (
	"net/http"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/builds"
	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/internal/tenants"
)

type buildFace struct{ builds *builds.Service }

// RegisterBuilds adds the routes of builds and images. Any node can serve each of them itself.
func RegisterBuilds(router *web.Router, service *builds.Service) {
	f := buildFace{service}
	for _, route := range append(f.buildRoutes(), f.imageRoutes()...) {
		route.Relay = web.Never
		router.Add(route)
	}
}

func (f buildFace) buildRoutes() []web.Route {
	return []web.Route{
		{
			Pattern: "POST /v1/builds/contexts", Scope: tenants.Manage, Handler: f.uploadContext,
			Doc: doc{
				ID: "uploadBuildContext", Summary: "Upload the files that a Dockerfile copies",
				Description: "The archive may be compressed with gzip, bzip2 or zstd. It serves one build, within a day.",
				Body:        openapi.Bytes("application/x-tar"), Answers: answers{201: openapi.JSON("BuildContext")},
			},
		},
		{
			Pattern: "POST /v1/builds", Scope: tenants.Manage, Handler: f.startBuild,
			Doc: doc{ID: "startBuild", Summary: "Start building an image from a Dockerfile", Body: openapi.JSON("NewBuild"), Answers: answers{202: openapi.JSON("Build")}},
		},
		{
			Pattern: "GET /v1/builds", Scope: tenants.Read, Handler: f.listBuilds,
			Doc: doc{ID: "listBuilds", Summary: "List the tenant's latest builds", Answers: answers{200: openapi.List("builds", "Build")}},
		},
		{
			Pattern: "GET /v1/builds/{build}", Scope: tenants.Read, Handler: f.getBuild,
			Doc: doc{ID: "getBuild", Summary: "Describe a build", Answers: answers{200: openapi.JSON("Build")}},
		},
		{
			Pattern: "GET /v1/builds/{build}/log", Scope: tenants.Read, Handler: f.readLog,
			Parameters: parameters{openapi.Integer("after").Described("The number of the last line that the caller has")},
			Doc: doc{
				ID: "getBuildLog", Summary: "Read or follow a build's log",
				Description: "As events, it gives each line as `line`, and then the build as `end`. Last-Event-ID resumes it.",
				Answers:     answers{200: openapi.JSON("BuildLog").Or(openapi.Events())},
			},
		},
		{
			Pattern: "POST /v1/builds/{build}/cancel", Scope: tenants.Manage,
			Handler: func(w http.ResponseWriter, r *web.Request) error {
				return web.NoContent(w, f.builds.Cancel(r.Context(), r.Tenant, r.PathValue("build")))
			},
			Doc: doc{ID: "cancelBuild", Summary: "Ask a build to stop", Answers: answers{204: nil}},
		},
		{
			Pattern: "DELETE /v1/builds/cache", Scope: tenants.Manage,
			Handler: func(w http.ResponseWriter, r *web.Request) error {
				return web.NoContent(w, f.builds.Images.ClearCache(r.Tenant))
			},
			Doc: doc{ID: "clearBuildCache", Summary: "Delete the tenant's cached steps on this node", Answers: answers{204: nil}},
		},
	}
}

func (f buildFace) uploadContext(w http.ResponseWriter, r *web.Request) error {
	id, bytes, err := f.builds.Upload(r.Context(), r.Tenant, web.TimedBody(w, r.Body))
	if err != nil {
		web.LeaveBody(w)
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, map[string]any{"id": id, "bytes": bytes})
}

func (f buildFace) startBuild(w http.ResponseWriter, r *web.Request) error {
	var o client.BuildOptions
	if err := web.ReadJSON(w, r, &o); err != nil {
		return err
	}
	file, err := dockerfile.Parse([]byte(o.Dockerfile))
	if err != nil {
		return web.Errorf(http.StatusBadRequest, "the Dockerfile: %v", err)
	}
	plan := builds.Plan{Context: o.Context, Logins: map[string]images.Login{}, DockerBuild: images.DockerBuild{
		File: file, Args: o.Args, Target: o.Target, NoCache: o.NoCache, Kernel: o.Kernel, Start: o.Start, Ready: o.Ready,
	}}
	for registry, login := range o.Logins {
		plan.Logins[registry] = images.Login(login)
	}
	b, err := f.builds.Build(r.Context(), r.Caller, builds.Order{Name: o.Name, Tags: o.Tags, Profile: o.Profile}, plan)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusAccepted, b.BuildInfo)
}

func (f buildFace) listBuilds(w http.ResponseWriter, r *web.Request) error {
	all, err := f.builds.List(r.Context(), r.Tenant)
	if err != nil {
		return err
	}
	infos := []client.BuildInfo{}
	for _, b := range all {
		infos = append(infos, b.BuildInfo)
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"builds": infos})
}

func (f buildFace) getBuild(w http.ResponseWriter, r *web.Request) error {
	b, err := f.builds.Get(r.Context(), r.Tenant, r.PathValue("build"))
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, b.BuildInfo)
}

func (f buildFace) readLog(w http.ResponseWriter, r *web.Request) error {
	asked, err := web.QueryNumber(r, "after")
	if err != nil {
		return err
	}
	resumed, err := lastEventID(r)
	if err != nil {
		return err
	}
	after := int(min(max(asked, resumed), 1<<30))
	b, lines, err := f.builds.Log(r.Context(), r.Tenant, r.PathValue("build"), after)
	if err != nil {
		return err
	}
	if !wantsEvents(r) {
		return web.WriteJSON(w, http.StatusOK, map[string]any{"build": b.BuildInfo, "lines": append([]client.BuildLine{}, lines...)})
	}
	stream := openEventStream(w)
	defer stream.close()
	b, err = f.builds.Follow(r.Context(), r.Tenant, b.ID, after, func(lines []client.BuildLine) error {
		for _, line := range lines {
			stream.send("line", uint64(line.Number), line)
		}
		if len(lines) == 0 { // a flush would put off the heartbeat
			return nil
		}
		return stream.flush()
	})
	if err != nil {
		stream.fail(err)
	} else {
		stream.send("end", 0, b.BuildInfo)
	}
	return nil
}
