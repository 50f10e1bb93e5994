package e2b

import (
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// inbound is the part of E2B's network options that is about a sandbox's ports.
type inbound struct {
	AllowPublic *bool    `json:"allowPublicTraffic,omitempty"`
	MaskHost    string   `json:"maskRequestHost,omitempty"`
	HTTPSPorts  []uint16 `json:"httpsPorts,omitempty"`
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
