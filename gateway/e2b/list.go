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
	Network       networkField      `json:"network"`
	Lifecycle     object            `json:"lifecycle"`
	EnvdVersion   string            `json:"envdVersion"`
	AccessToken   string            `json:"envdAccessToken,omitempty"`
	TrafficToken  string            `json:"trafficAccessToken,omitempty"`
	// Domain keeps getHost from naming a host of E2B's.
	Domain string `json:"domain,omitempty"`
}

func describe(view kernels.View) sandboxModel {
	model := sandboxModel{
		ID: view.ID, Template: view.KernelName, Node: view.Node, Metadata: metadataOf(view), State: "running",
		Started: view.Created, Ends: endOf(view), AllowInternet: isOnline(view), EnvdVersion: envdVersion,
		Network: describeNetwork(view), Lifecycle: object{"onTimeout": "kill", "autoResume": view.Pause.AutoResume},
		CPUs: int(math.Ceil(view.Limits.CPUs)), MemoryMB: int64(view.Limits.MemoryBytes) >> 20, DiskMB: int64(view.Limits.DiskBytes) >> 20,
	}
	if view.Pause.After > 0 {
		model.Lifecycle["onTimeout"] = "pause"
	}
	if model.Ends.IsZero() {
		model.Ends = never
	}
	if view.IsPaused() {
		model.State = "paused"
	}
	return model
}

func (m sandboxModel) place() string { return placeByAge(m.Started, m.ID) }

func placeByAge(made time.Time, id string) string {
	return fmt.Sprintf("%019d-%s", made.UnixNano(), id)
}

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
	if err != nil {
		return err
	}
	if template := query.Get("template"); template != "" {
		wanted.template = f.imageOf(r.Tenant, template)
	}
	direction := -1
	if query.Get("order") == "asc" {
		direction = 1
	}
	models := []sandboxModel{}
	for _, view := range f.router.Kernels.List(r.Tenant) {
		if model := describe(view); wanted.admits(model) {
			models = append(models, model)
		}
	}
	return writePage(w, r, models, sandboxModel.place, direction)
}

// writePage sorts by place, which is also a page's token, and so stays right when others are deleted.
func writePage[T any](w http.ResponseWriter, r *web.Request, all []T, place func(T) string, direction int) error {
	limit, err := web.QueryNumber(r, "limit")
	if err != nil {
		return err
	}
	if token := r.URL.Query().Get("nextToken"); token != "" {
		all = slices.DeleteFunc(all, func(model T) bool { return cmp.Compare(place(model), token) != direction })
	}
	slices.SortFunc(all, func(a, b T) int { return direction * cmp.Compare(place(a), place(b)) })
	if limit = cmp.Or(limit, pageSize); uint64(len(all)) > limit {
		all = all[:limit]
		w.Header().Set("X-Next-Token", place(all[limit-1]))
	}
	return web.WriteJSON(w, http.StatusOK, all)
}
