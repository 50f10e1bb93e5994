package e2b

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels"
)

// allTraffic is E2B's name for every host, which is "*" to a session.
const allTraffic = "0.0.0.0/0"

var errOffline = web.Errorf(http.StatusBadRequest, "internet access was asked for, and the sandbox's profile has no network, or it was made without one. "+
	"An operator can start Cellblock with --allow '*', or with the hosts that are needed")

type networkField struct {
	inbound
	AllowOut    []string              `json:"allowOut,omitempty"`
	DenyOut     []string              `json:"denyOut,omitempty"`
	Rules       map[string][]hostRule `json:"rules,omitempty"`
	EgressProxy object                `json:"egressProxy,omitempty"`
}

type hostRule struct {
	Transform struct {
		Headers map[string]string `json:"headers,omitempty"`
	} `json:"transform,omitzero"`
}

func replaced(hosts []string, from, to string) []string {
	hosts = slices.Clone(hosts)
	for i, host := range hosts {
		if host == from {
			hosts[i] = to
		}
	}
	return hosts
}

func (n networkField) traffic() (policy.Traffic, error) {
	traffic := policy.Traffic{Deny: replaced(n.DenyOut, allTraffic, "*"), Except: replaced(n.AllowOut, allTraffic, "*")}
	if n.EgressProxy != nil {
		return traffic, notOffered(noEgressProxy)
	}
	for host, rules := range n.Rules {
		headers := map[string]string{}
		for _, rule := range rules {
			maps.Copy(headers, rule.Transform.Headers)
		}
		for _, value := range headers {
			if strings.Contains(value, "${e2b.") { // it would be sent as it is
				return traffic, notOffered("E2B's stored secrets or identity tokens in a header; give the value itself")
			}
		}
		if len(headers) > 0 && traffic.Headers == nil {
			traffic.Headers = map[string]map[string]string{}
		}
		if len(headers) > 0 {
			traffic.Headers[host] = headers
		}
	}
	return traffic, nil
}

func describeNetwork(view kernels.View) networkField {
	traffic := view.Traffic.WithoutValues()
	n := networkField{AllowOut: replaced(traffic.Except, "*", allTraffic), DenyOut: replaced(traffic.Deny, "*", allTraffic), Rules: map[string][]hostRule{}}
	for host, headers := range traffic.Headers {
		n.Rules[host] = make([]hostRule, 1)
		n.Rules[host][0].Transform.Headers = headers
	}
	return n
}

func isOnline(view kernels.View) bool {
	return len(view.Network.Allow) > 0 && (len(view.Traffic.Except) > 0 || !slices.Contains(view.Traffic.Deny, "*"))
}

// insistsOnInternet is false on the older route, whose SDKs say true unasked.
func (body createRequest) insistsOnInternet(r *web.Request) bool {
	return body.AllowInternet != nil && *body.AllowInternet && strings.HasPrefix(r.URL.Path, "/v2/")
}

func (body createRequest) chooseNetwork(options *kernels.Options) error {
	traffic, err := body.Network.traffic()
	if err != nil {
		return err
	}
	if len(traffic.Deny)+len(traffic.Except)+len(traffic.Headers) > 0 { // else a snapshot's stand
		options.Traffic = &traffic
	}
	if isFalse(body.AllowInternet) && len(traffic.Except) > 0 {
		traffic.Deny = []string{"*"}
	} else if isFalse(body.AllowInternet) {
		options.Network = &policy.Network{}
	}
	return nil
}

func updateNetwork(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body struct {
		networkField
		AllowInternet *bool `json:"allow_internet_access"`
	}
	if err := web.ReadLenientJSON(w, r, &body); err != nil {
		return err
	}
	traffic, err := body.traffic()
	switch {
	case err != nil:
		return err
	case isFalse(body.AllowInternet):
		traffic.Deny = []string{"*"}
	case body.AllowInternet != nil && len(k.View().Network.Allow) == 0:
		return errOffline
	}
	return web.NoContent(w, k.SetTraffic(r.Context(), traffic))
}
