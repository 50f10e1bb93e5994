package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

const pageSize = 100

// never stands for no end, since the SDKs demand a date.
var never = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

type sandboxModel struct {
	ID            string            `json:"sandboxID"`
	Template      string            `json:"templateID"`
	Node          string            `json:"clientID"`
	Metadata      map[string]string `json:"metadata"`
	State         string            `json:"state"`
	Started       time.Time         `json:"startedAt"`
	Ends          time.Time         `json:"endAt"`
	CPUs          int               `json:"cpuCount"`
	MemoryMB      int64             `json:"memoryMB"`
	DiskMB        int64             `json:"diskSizeMB"`
	AllowInternet bool              `json:"allowInternetAccess"`
	EnvdVersion   string            `json:"envdVersion"`
	AccessToken   string            `json:"envdAccessToken,omitempty"`
	TrafficToken  string            `json:"trafficAccessToken,omitempty"`
}

func describe(view kernels.View) sandboxModel {
	model := sandboxModel{
		ID: view.ID, Template: view.KernelName, Node: view.Node, Metadata: metadataOf(view), State: "running",
		Started: view.Created, Ends: view.Expires, AllowInternet: len(view.Network.Allow) > 0, EnvdVersion: envdVersion,
		CPUs: int(math.Ceil(view.Limits.CPUs)), MemoryMB: int64(view.Limits.MemoryBytes) >> 20, DiskMB: int64(view.Limits.DiskBytes) >> 20,
	}
	if view.Expires.IsZero() {
		model.Ends = never
	}
	if isPaused(view) {
		model.State = "paused"
	}
	return model
}

// place sorts sandboxes by age. As a page's token, it stays right when others are killed.
func (m sandboxModel) place() string { return fmt.Sprintf("%019d-%s", m.Started.UnixNano(), m.ID) }

type filter struct {
	metadata     map[string]string
	states       []string
	template     string
	startedAfter time.Time
}

func readFilter(query url.Values) (f filter, err error) {
	// The SDKs percent-encode each key and value, and then make a query of them.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	f.metadata = map[string]string{}
	for encoded := range pairs {
		key, keyErr := url.PathUnescape(encoded)
		value, valueErr := url.PathUnescape(pairs.Get(encoded))
		f.metadata[key], err = value, errors.Join(err, keyErr, valueErr)
	}
	if after := query.Get("startedAfter"); after != "" && err == nil {
		f.startedAfter, err = time.Parse(time.RFC3339, after)
	}
	if err != nil {
		return f, web.Errorf(http.StatusBadRequest, "the filter can't be read: %.200v", err)
	}
	f.states = strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	return f, nil
}

func (f filter) admits(m sandboxModel) bool {
	for key, wanted := range f.metadata {
		if value, found := m.Metadata[key]; !found || value != wanted {
			return false
		}
	}
	return (len(f.states) == 0 || slices.Contains(f.states, m.State)) &&
		(f.template == "" || f.template == m.Template) && !m.Started.Before(f.startedAfter)
}

func (f *face) list(w http.ResponseWriter, r *web.Request) error {
	query := r.URL.Query()
	wanted, err := readFilter(query)
	limit, limitErr := web.QueryNumber(r, "limit")
	if err = errors.Join(err, limitErr); err != nil {
		return err
	}
	if template := query.Get("template"); template != "" {
		wanted.template = f.imageOf(r.Tenant, template)
	}
	direction, token := -1, query.Get("nextToken")
	if query.Get("order") == "asc" {
		direction = 1
	}
	models := []sandboxModel{}
	for _, view := range f.router.Kernels.List(r.Tenant) {
		if model := describe(view); wanted.admits(model) && (token == "" || cmp.Compare(model.place(), token) == direction) {
			models = append(models, model)
		}
	}
	slices.SortFunc(models, func(a, b sandboxModel) int { return direction * cmp.Compare(a.place(), b.place()) })
	if limit = cmp.Or(limit, pageSize); uint64(len(models)) > limit {
		models = models[:limit]
		w.Header().Set("X-Next-Token", models[limit-1].place())
	}
	return web.WriteJSON(w, http.StatusOK, models)
}
