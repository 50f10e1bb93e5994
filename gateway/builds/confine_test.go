package builds

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/sandbox/egress"
)

// A registry can send a pull anywhere, by a redirect or as its token server. The dialer here is a fake.
func TestAPullKeepsToTheAddressRules(t *testing.T) {
	network, err := pullNetwork([]string{"registry.example:5000/acme"}, policy.Network{Private: []string{"10.1.0.0/16"}})
	if err != nil {
		t.Fatal(err)
	}
	addresses := map[string]string{"registry.example": "10.1.0.1", "content.example": "1.2.3.4", "inside.example": "10.2.0.1", "local.example": "127.0.0.1"}
	dialled := make(chan string, 100)
	proxy, err := egress.New(egress.Config{
		Network: network,
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr(addresses[host])}, nil
		},
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			dialled <- address
			return nil, errors.New("no network")
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer proxy.Close()
	for _, url := range []string{
		"https://registry.example:5000", "https://content.example",
		"http://content.example", "https://content.example:5000", "https://inside.example", "https://local.example", "https://10.2.0.1",
	} {
		if response, err := (&http.Client{Transport: through(proxy)}).Get(url); err == nil {
			_ = response.Body.Close()
			t.Errorf("%s answered", url)
		}
	}
	close(dialled)
	var got []string
	for address := range dialled {
		got = append(got, address)
	}
	if want := []string{"10.1.0.1:5000", "1.2.3.4:443"}; !slices.Equal(got, want) {
		t.Errorf("it dialled %v, want %v", got, want)
	}
}
