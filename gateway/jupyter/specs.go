package jupyter

import (
	"encoding/json"
	"mime"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

func (f *face) specModel(spec kernels.Spec) map[string]any {
	resources := map[string]string{}
	for _, file := range spec.Image.Resources {
		key := file
		if strings.HasPrefix(file, "logo-") {
			key = strings.TrimSuffix(file, path.Ext(file))
		}
		resources[key] = f.baseURL + "/kernelspecs/" + url.PathEscape(spec.Name) + "/" + url.PathEscape(file)
	}
	kernel := spec.Image.Kernel
	if len(kernel.Metadata) == 0 {
		kernel.Metadata = json.RawMessage("{}")
	}
	return map[string]any{"name": spec.Name, "resources": resources, "spec": map[string]any{
		"argv": kernel.Argv, "display_name": spec.DisplayName, "language": kernel.Language,
		"env": struct{}{}, "interrupt_mode": "signal", "metadata": kernel.Metadata,
	}}
}

func (f *face) listSpecs(w http.ResponseWriter, r *web.Request) error {
	// With KERNEL_USERNAME set, Jupyter Server asks for one spec as ?user=U/name.
	if user := r.URL.Query().Get("user"); strings.Contains(user, "/") {
		r.SetPathValue("name", path.Base(user))
		return f.getSpec(w, r)
	}
	specs, err := f.kernels.Specs(r.Tenant)
	if err != nil {
		return err
	}
	models := map[string]any{}
	for _, spec := range specs {
		if spec.Image.HasKernel() {
			models[spec.Name] = f.specModel(spec)
		}
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"default": kernels.DefaultSpec, "kernelspecs": models})
}

func (f *face) getSpec(w http.ResponseWriter, r *web.Request) error {
	spec, err := f.kernels.Spec(r.Tenant, r.PathValue("name"))
	if err != nil {
		return err
	}
	if !spec.Image.HasKernel() {
		return web.Errorf(http.StatusNotFound, "the image %q has no kernel", spec.Name)
	}
	return web.WriteJSON(w, http.StatusOK, f.specModel(spec))
}

func (f *face) getResource(w http.ResponseWriter, r *web.Request) error {
	spec, err := f.kernels.Spec(r.Tenant, r.PathValue("name"))
	if err != nil {
		return err
	}
	data, err := f.kernels.Resource(spec, r.PathValue("file"))
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", mime.TypeByExtension(path.Ext(r.PathValue("file"))))
	_, _ = w.Write(data) // a client that has left can't be told
	return nil
}
