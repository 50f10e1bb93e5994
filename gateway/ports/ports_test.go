package ports

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

const someID = "0a1b2c3d-0000-4000-8000-123456789abc"

func TestASiteFollowsItsSetting(t *testing.T) {
	for _, c := range []struct{ setting, gateway, caller, want string }{
		{"", "http://127.0.0.1:8890", "cellblock.example", "http://%s.localhost:8890/"},
		{"", "http://127.0.0.1:8890", "localhost:9000", "http://%s.localhost:9000/"},
		{"", "http://127.0.0.1:8890", "[::1]:9000", "http://%s.localhost:9000/"},
		{"", "http://127.0.0.1:8890", "localhost:x/y", "http://%s.localhost:8890/"},
		{" *.Ports.Example ", "https://localhost:443/base", "localhost:9000", "https://%s.ports.example/"},
		{"ports.example", "https://localhost:8890", "", "https://%s.ports.example:8890/"},
		{"https://ports.example/", "http://localhost:8890", "", "https://%s.ports.example/"},
		{"http://ports.example:81", "https://localhost:8890", "", "http://%s.ports.example:81/"},
	} {
		site, err := NewSite(c.setting, c.gateway)
		if got, want := site.SeenFrom(c.caller).URL(someID, 80), fmt.Sprintf(c.want, "80-"+someID); err != nil || got != want {
			t.Errorf("%+v gives %s and %v", c, got, err)
		}
	}
	for _, setting := range []string{"ftp://a.example", "a.example/path", "a.example:", "a.example:0", "a..example", "127.0.0.1", "https://", "a b"} {
		if _, err := NewSite(setting, "http://localhost"); err == nil {
			t.Errorf("%q is accepted", setting)
		}
	}
}

func TestAHostSaysItsPort(t *testing.T) {
	for host, want := range map[string]address{
		"80-ID.localhost:8890": {someID, "localhost", 80}, "65535-ID.A.Example.": {someID, "a.example", 65535}, "65536-ID.a": {someID, "a", 0},
		"localhost:8890": {}, "080-ID.localhost": {}, "a.80-ID.localhost": {}, "80-IDa.localhost": {},
	} {
		if got, isPort := parseHost(strings.Replace(host, "ID", strings.ToUpper(someID), 1)); got != want || isPort != (want != address{}) {
			t.Errorf("%s is %+v, want %+v", host, got, want)
		}
	}
}

func TestNoCookieLeavesItsHost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"Path=/", " Secure", "Domain=example", " dOMAIN\t= .example", "domain", "x=domain=y", ""}
	for range 500 {
		line, want := "domain=1", "domain=1"
		for range random.IntN(5) {
			at := random.IntN(len(parts))
			if line += ";" + parts[at]; at < 2 || at > 4 {
				want += ";" + parts[at]
			}
		}
		if got, isAllowed := confineCookie(line); strings.TrimRight(got, ";") != strings.TrimRight(want, ";") || !isAllowed {
			t.Fatalf("%q became %q, want %q", line, got, want)
		}
	}
	for _, line := range []string{"cellblock-port=1", " __Host-cellblock-port =1; Secure", "=cellblock-port=1"} {
		if _, isAllowed := confineCookie(line); isAllowed {
			t.Errorf("%q is allowed", line)
		}
	}
}

func TestOnlyRedirectsToTheServerItselfChange(t *testing.T) {
	for location, want := range map[string]string{
		"http://inner:1/a?b#c": "https://outer/a?b#c", "//127.0.0.1:8000": "https://outer", "http://[::1]:8000/": "https://outer/",
		"/a": "", "a": "", "http://localhost:8001/": "", "http://localhost:8000@else.example/": "", "https://else.example/?to=http://localhost:8000/": "",
	} {
		if got := relocate(location, "https://outer", "inner:1", 8000); got != want && (want != "" || got != location) {
			t.Errorf("%s became %s, want %q", location, got, want)
		}
	}
}

func TestHeartbeatsAreNoTraffic(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	frame := func(op byte, text string) []byte {
		if random.IntN(2) == 0 {
			return append([]byte{0x80 | op, byte(len(text))}, text...)
		}
		piece := fmt.Appendf([]byte{0x80 | op, 0x80 | byte(len(text))}, "%04x%s", random.IntN(1<<16), text)
		for i := range len(text) {
			piece[6+i] ^= piece[2+i%4]
		}
		return piece
	}
	var p pulse
	last := ""
	for i := range 2000 {
		text := []string{`{"type":"ping"}`, "2", fmt.Sprint("count ", i)}[random.IntN(3)]
		if got := p.isTraffic(frame(1, text)); got != (text != last) {
			t.Fatalf("%q after %q is traffic: %v", text, last, got)
		}
		if last = text; p.isTraffic(frame(opPing+byte(i%2), fmt.Sprint(i))) {
			t.Fatal("a ping or a pong is traffic")
		}
	}
	for range 2 {
		if !p.isTraffic(make([]byte, 200)) {
			t.Error("a long piece is no traffic")
		}
	}
}
