package e2b

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// inbound is the part of E2B's network options that is about a sandbox's ports.
type inbound struct {
	AllowPublic *bool    `json:"allowPublicTraffic,omitempty"`
	MaskHost    string   `json:"maskRequestHost,omitempty"`
	HTTPSPorts  []uint16 `json:"httpsPorts,omitempty"`
}

// takeInbound removes that part from the options.
func takeInbound(network map[string]any) (in inbound, err error) {
	encoded, _ := json.Marshal(network) // it came from JSON
	if err := json.Unmarshal(encoded, &in); err != nil {
		return in, web.Errorf(http.StatusBadRequest, "the network's options for ports can't be read: %.200v", err)
	}
	for _, key := range []string{"allowPublicTraffic", "maskRequestHost", "httpsPorts"} {
		delete(network, key)
	}
	return in, nil
}

// open opens all ports, since getHost asks the gateway nothing. Unless the caller has chosen,
// they are public where the profile allows that.
func (in inbound) open(k *kernels.Kernel, by string) error {
	open := session.OpenPort{Port: session.AllPorts, Public: k.AllowsPublicPorts(), Host: in.MaskHost}
	if in.AllowPublic != nil {
		open.Public = *in.AllowPublic
	}
	err := k.OpenPort(open, by)
	for _, port := range in.HTTPSPorts {
		if open.Port, open.HTTPS = port, true; err == nil && port != session.AllPorts {
			err = k.OpenPort(open, by)
		}
	}
	return err
}

// inboundOf describes a sandbox's ports.
func inboundOf(ports session.OpenPorts) inbound {
	all, _ := ports.Own(session.AllPorts)
	in := inbound{AllowPublic: &all.Public, MaskHost: all.Host}
	for _, open := range ports {
		if open.HTTPS && open.Port != session.AllPorts {
			in.HTTPSPorts = append(in.HTTPSPorts, open.Port)
		}
	}
	return in
}

// MayUsePorts is asked about each request to a port, once that is let in. A paused sandbox refuses it.
func MayUsePorts(_ context.Context, k *kernels.Kernel) error {
	if isPaused(k.View()) {
		return gone("the sandbox is paused; connect to it first")
	}
	return nil
}
