package api

import (
	"net/http"

	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

func (f buildFace) imageRoutes() []web.Route {
	return []web.Route{
		{
			Pattern: "GET /v1/images", Scope: tenants.Read, Handler: f.listImages,
			Doc: doc{ID: "listImages", Summary: "List the gateway's images and the tenant's", Answers: answers{200: openapi.List("images", "Image")}},
		},
		{
			Pattern: "GET /v1/images/{image}", Scope: tenants.Read, Handler: f.getImage,
			Doc: doc{ID: "getImage", Summary: "Describe the image NAME or NAME:TAG", Answers: answers{200: openapi.JSON("ImageDetails")}},
		},
		{
			Pattern: "POST /v1/images/{image}/tags", Scope: tenants.Manage, Handler: f.tagImage,
			Doc: doc{ID: "tagImage", Summary: "Give more tags to one of the tenant's images", Body: openapi.JSON("ImageTags"), Answers: answers{204: nil}},
		},
		{
			Pattern: "DELETE /v1/images/{image}", Scope: tenants.Manage,
			Handler: func(w http.ResponseWriter, r *web.Request) error {
				return web.NoContent(w, f.builds.Delete(r.Context(), r.Caller, r.PathValue("image")))
			},
			Doc: doc{
				ID: "deleteImage", Summary: "Delete NAME:TAG, or NAME with all of its tags",
				Description: "Sessions and publications keep the image that they have.", Answers: answers{204: nil},
			},
		},
	}
}

func (f buildFace) listImages(w http.ResponseWriter, r *web.Request) error {
	list, err := f.builds.ListImages(r.Context(), r.Tenant)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"images": list})
}

func (f buildFace) getImage(w http.ResponseWriter, r *web.Request) error {
	details, err := f.builds.Describe(r.Context(), r.Tenant, r.PathValue("image"))
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, details)
}

func (f buildFace) tagImage(w http.ResponseWriter, r *web.Request) error {
	var body struct {
		Tags []string `json:"tags"`
	}
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	_, _, err := f.builds.Tag(r.Context(), r.Caller, r.PathValue("image"), body.Tags)
	return web.NoContent(w, err)
}
