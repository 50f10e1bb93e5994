package egress

import (
	"errors"
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/internal/policy"
)

// leastSecretBytes tells a key from a header such as a version, whose value may be anywhere in an answer.
const leastSecretBytes = 16

// SetTraffic replaces the caller's own rules, and cuts the connections that they deny. If
// they bring the first headers, Attach and Env have more to give.
func (p *Proxy) SetTraffic(traffic policy.Traffic) error {
	rules, err := traffic.Compile()
	if err != nil {
		return err
	} else if rules.HasHeaders() && p.config.Authority == nil {
		return errors.New("headers need a certificate authority")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traffic.Store(&rules)
	for c := range p.open {
		if rules.Denies(c.host, c.address) {
			c.cut(&Refusal{Host: c.host, Port: c.port, Verdict: Cut, Message: c.String() + " is no longer allowed"})
		}
	}
	return nil
}

func (c *connection) denied() *Refusal {
	return c.refusal(NotAllowed, "%s is denied by the rules that were set for this session's traffic", c)
}

func (c *connection) getsHeaders() bool {
	return len(c.credentials())+len(c.proxy.traffic.Load().Headers(c.host, c.port, true)) > 0
}

// setCallersHeaders returns what to hide in the answer.
func (c *connection) setCallersHeaders(request *http.Request) (secrets mask) {
	for name, values := range c.proxy.traffic.Load().Headers(c.host, c.port, request.URL.Scheme == "https") {
		request.Header.Set(name, values[0])
		for word := range strings.FieldsSeq(values[0]) {
			if len(word) >= leastSecretBytes {
				secrets = append(secrets, echoesOf(word)...)
			}
		}
	}
	return secrets
}
