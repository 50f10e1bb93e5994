package e2b

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/builds"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

// maxLogEntries is for one answer. The SDKs ask until they get none.
const maxLogEntries = 1000

var filesHash = regexp.MustCompile(`^[0-9a-f]{1,128}$`)

// templates translates E2B's builds. A template is one of the tenant's images, and its id is its name.
type templates struct {
	*face
	builds *builds.Service
}

// RegisterTemplates adds the routes of templates.
func RegisterTemplates(router *web.Router, service *builds.Service) {
	t := templates{&face{router: router}, service}
	add := func(pattern string, scope tenants.Scope, handler web.Handler) {
		router.Add(web.Route{Pattern: pattern, Scope: scope, Relay: web.Never, Handler: t.control(handler)})
	}
	add("POST /v3/templates", tenants.Manage, t.announce)
	add("GET /templates/{template}/files/{hash}", tenants.Manage, t.offerUpload)
	add("PUT /templates/uploads/{ticket}", web.Public, t.takeUpload) // the SDKs send no key with it
	add("POST /v2/templates/{template}/builds/{build}", tenants.Manage, t.start)
	add("GET /templates/{template}/builds/{build}/status", tenants.Read, t.status)
	add("DELETE /templates/{name}", tenants.Manage, t.deleteSnapshot)
	add("POST /templates/tags", tenants.Manage, t.assignTags)
	add("DELETE /templates/tags", tenants.Manage, t.removeTags)
	// The router can't have both /templates/aliases/{alias} and /templates/{template}/tags.
	add("GET /templates/{template}/{part}", tenants.Read, func(w http.ResponseWriter, r *web.Request) error {
		switch template, part := r.PathValue("template"), r.PathValue("part"); {
		case template == "aliases":
			return t.findAlias(w, r, part)
		case part == "tags":
			return t.listTags(w, r, template)
		}
		return web.Errorf(http.StatusNotFound, "there is no route %.200q", r.URL.Path)
	})
}

// dirOf is the working directory of a template's sandboxes.
func (f *face) dirOf(tenant, template string) string {
	image, _ := f.router.Kernels.ImageNamed(tenant, f.imageOf(tenant, template)) // creating it says what is wrong
	return cmp.Or(image.WorkDir, homeDir)
}

func (t templates) announce(w http.ResponseWriter, r *web.Request) error {
	var body struct {
		Name, Alias                       string
		Tags                              []string
		CPUCount, MemoryMB, MinFreeDiskMb float64
	}
	if err := web.ReadLenientJSON(w, r, &body); err != nil {
		return err
	}
	order := builds.Order{Name: cmp.Or(body.Name, body.Alias), Tags: body.Tags}
	if body.CPUCount+body.MemoryMB+body.MinFreeDiskMb > 0 {
		order.Notes = []string{"A sandbox has its profile's CPUs, memory and disk, so the template's are not used"}
	}
	b, err := t.builds.Announce(r.Context(), r.Tenant, order)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusAccepted, map[string]any{
		"templateID": b.Name, "buildID": b.ID, "public": false, "names": []string{b.Name}, "aliases": []string{b.Name}, "tags": b.Tags,
	})
}

// uploadOf keeps E2B's uploads, which serve many builds, apart from those of /v1.
func uploadOf(hash string) (string, error) {
	if !filesHash.MatchString(hash) {
		return "", web.Errorf(http.StatusBadRequest, "%.80q is not a hash of files", hash)
	}
	return "e2b-" + hash, nil
}

// offerUpload gives an address on the very host that the SDK called.
func (t templates) offerUpload(w http.ResponseWriter, r *web.Request) error {
	id, err := uploadOf(r.PathValue("hash"))
	if err != nil {
		return err
	}
	isPresent, ticket, err := t.builds.Expect(r.Context(), r.Tenant, id)
	if err != nil {
		return err
	}
	address := url.URL{Scheme: "http", Host: r.Host, Path: t.router.BaseURL + "/templates/uploads/" + ticket}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		address.Scheme = "https"
	}
	return web.WriteJSON(w, http.StatusCreated, map[string]any{"present": isPresent, "url": address.String()})
}

func (t templates) takeUpload(w http.ResponseWriter, r *web.Request) error {
	_, err := t.builds.Redeem(r.Context(), r.PathValue("ticket"), web.TimedBody(w, r.Body))
	if err != nil {
		web.LeaveBody(w)
	}
	return web.NoContent(w, err)
}

func (t templates) start(w http.ResponseWriter, r *web.Request) error {
	var body recipe
	if err := web.ReadLenientJSON(w, r, &body); err != nil {
		return err
	}
	id := r.PathValue("build")
	b, err := t.builds.Get(r.Context(), r.Tenant, id)
	if err != nil {
		return err
	}
	plan, err := t.planOf(r, b, body)
	if err != nil {
		if b.State == client.BuildWaiting {
			_ = t.builds.Cancel(r.Context(), r.Tenant, id) // else it waits until it expires
		}
		return err
	}
	if _, err := t.builds.Start(r.Context(), r.Caller, id, plan); err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusAccepted, struct{}{})
}

func (t templates) planOf(r *web.Request, b builds.Build, body recipe) (builds.Plan, error) {
	if body.FromTemplate != "" {
		body.FromImage = t.imageOf(r.Tenant, body.FromTemplate)
		// Or a misspelt one would be looked for in a registry.
		if _, err := t.router.Kernels.ImageNamed(r.Tenant, body.FromImage); err != nil {
			return builds.Plan{}, err
		}
		if body.FromImage == b.Name { // which in a Dockerfile means a registry's
			body.FromImage += ":" + images.DefaultTag
		}
	}
	_, profile, err := t.router.Kernels.Profile(r.Tenant, b.Profile)
	if err != nil {
		return builds.Plan{}, err
	}
	return body.plan(profile.AllowsRoot())
}

var statusOfState = map[client.BuildState]string{
	client.BuildWaiting: "waiting", client.BuildQueued: "building", client.BuildRunning: "building",
	client.BuildSucceeded: "ready", client.BuildFailed: "error", client.BuildCancelled: "error",
}

func (t templates) status(w http.ResponseWriter, r *web.Request) error {
	offset, err := web.QueryNumber(r, "logsOffset")
	if err != nil {
		return err
	}
	b, lines, err := t.builds.Log(r.Context(), r.Tenant, r.PathValue("build"), int(min(offset, 1<<30)))
	if err != nil {
		return err
	}
	type entry struct {
		Timestamp time.Time `json:"timestamp"`
		Level     string    `json:"level"`
		Message   string    `json:"message"`
	}
	entries, texts := []entry{}, []string{}
	for _, line := range lines[:min(len(lines), maxLogEntries)] {
		entries, texts = append(entries, entry{line.Time, "info", line.Text}), append(texts, line.Text)
	}
	answer := map[string]any{"templateID": b.Name, "buildID": b.ID, "status": statusOfState[b.State], "logEntries": entries, "logs": texts}
	if answer["status"] == "error" {
		reason := map[string]any{"message": cmp.Or(b.Error, "the build was cancelled")}
		if b.Step == builds.StartStep {
			reason["step"] = "finalize"
		} else if b.Step != "" {
			reason["step"] = b.Step
		}
		answer["reason"] = reason
	}
	return web.WriteJSON(w, http.StatusOK, answer)
}

// tagsOf gives the entries of one of the tenant's names.
func (t templates) tagsOf(ctx context.Context, tenant, name string) ([]images.Entry, error) {
	entries, err := t.builds.Images.Entries(ctx, tenant)
	return slices.DeleteFunc(slices.Clone(entries), func(e images.Entry) bool { return e.Name != name }), err
}

func noTemplate(name string) error {
	return kernels.Refuse(kernels.ErrNotFound, "there is no template named %.200q", name)
}

// findAlias knows a bare name by any of its tags.
func (t templates) findAlias(w http.ResponseWriter, r *web.Request, alias string) error {
	name, tag := images.SplitTag(alias)
	entries, err := t.tagsOf(r.Context(), r.Tenant, name)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(entries, func(e images.Entry) bool { return tag == "" || e.Tag == tag }) {
		spec, err := t.router.Kernels.Spec(r.Tenant, t.imageOf(r.Tenant, alias))
		if err != nil {
			return noTemplate(alias)
		}
		name = spec.Name
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"templateID": name, "public": false})
}

func (t templates) listTags(w http.ResponseWriter, r *web.Request, template string) error {
	name, _ := images.SplitTag(template)
	entries, err := t.tagsOf(r.Context(), r.Tenant, name)
	if err != nil {
		return err
	} else if len(entries) == 0 {
		return noTemplate(template)
	}
	var tags []map[string]any
	for _, e := range entries {
		tags = append(tags, map[string]any{"tag": e.Tag, "buildID": e.Build, "createdAt": e.Time})
	}
	return web.WriteJSON(w, http.StatusOK, tags)
}

type tagsRequest struct {
	Target, Name string
	Tags         []string
}

// read takes a tag written as NAME:TAG too.
func (body *tagsRequest) read(w http.ResponseWriter, r *web.Request) error {
	if err := web.ReadLenientJSON(w, r, body); err != nil {
		return err
	}
	if len(body.Tags) == 0 {
		return web.Errorf(http.StatusBadRequest, "give at least one tag")
	}
	own, _ := images.SplitTag(cmp.Or(body.Target, body.Name))
	for i, given := range body.Tags {
		if name, tag := images.SplitTag(given); name == own && tag != "" {
			body.Tags[i] = tag
		}
	}
	return nil
}

func (t templates) assignTags(w http.ResponseWriter, r *web.Request) error {
	var body tagsRequest
	if err := body.read(w, r); err != nil {
		return err
	}
	entry, tags, err := t.builds.Tag(r.Context(), r.Caller, body.Target, body.Tags)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, map[string]any{"buildID": entry.Build, "tags": tags})
}

func (t templates) removeTags(w http.ResponseWriter, r *web.Request) error {
	var body tagsRequest
	if err := body.read(w, r); err != nil {
		return err
	}
	name, _ := images.SplitTag(body.Name)
	return web.NoContent(w, t.builds.Delete(r.Context(), r.Caller, name, body.Tags...))
}
