package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
)

var hidden = strings.Repeat("*", len(secret))

// site is what the fake world serves, with other paths left to rest.
func site(rest http.Handler) http.Handler {
	var count atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given := r.Header.Get("Authorization")
		switch r.URL.Path {
		case "/length":
			_, _ = fmt.Fprint(w, len(given))
		case "/count":
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Set-Cookie", "session=cookie-value")
			_, _ = fmt.Fprint(w, count.Add(1), string(body))
		case "/echo":
			w.Header().Set("Echo", given+";")
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			_, _ = io.WriteString(packed, given)
			_ = packed.Close()
		case "/brotli":
			w.Header().Set("Content-Encoding", "br")
			_, _ = io.WriteString(w, given)
		case "/big":
			_, _ = w.Write(make([]byte, 1<<20))
		case "/empty":
			w.WriteHeader(http.StatusNoContent)
		case "/away":
			http.Redirect(w, r, "https://other.test/length", http.StatusFound)
		case "/upgrade":
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: test\r\n\r\n")
			line, _ := buffered.ReadString('\n')
			_, _ = io.WriteString(conn, given+" "+line)
		default:
			rest.ServeHTTP(w, r)
		}
	})
}

func secretFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestCredentialGoesOnlyWhereItShould(t *testing.T) {
	w, file := newWorld(t, site(nil)), secretFile(t, "\ufeff"+secret+"\r\n")
	t.Setenv("TEST_KEY", secret+"\n")
	g := w.guest(t, Config{Network: allow("*.test"), Credentials: []Credential{
		{Host: "API.test", File: file}, {Host: "impostor.api.test", File: file},
		{Host: "plain.test", Env: "TEST_KEY", User: "me", PlainHTTP: true},
	}})
	equal(t, g.fetch("GET", "https://api.test/length", ""), "200 23")
	equal(t, g.fetch("GET", "https://api.test/echo", ""), "200 Bearer "+hidden+";Bearer "+hidden)
	equal(t, g.fetch("GET", "http://plain.test/echo", ""), "200 Basic "+strings.Repeat("*", 28)+";Basic "+strings.Repeat("*", 28))
	equal(t, g.fetch("TRACE", "https://api.test/length", ""), "200 0")
	equal(t, g.fetch("GET", "http://api.test/length", ""), "200 0")
	equal(t, g.fetch("GET", "https://api.test/away", ""), "200 0")
	contains(t, g.fetch("GET", "https://api.test/length", "", func(r *http.Request) { r.Host = "other.test" }), "421 ")
	contains(t, g.fetch("GET", "https://api.test/brotli", ""), "can't be searched")
	contains(t, g.fetch("GET", "https://impostor.api.test/length", ""), "failed to verify certificate")

	for host, signer := range map[string]*Authority{"api.test": w.authority, "other.test": w.public} {
		check(t, tls.Client(must(g.open(host, 443))(t), &tls.Config{ServerName: host, RootCAs: pool(signer)}).Handshake())
	}
	conn := tls.Client(must(g.open("api.test", 443))(t), &tls.Config{ServerName: "api.test", RootCAs: pool(w.authority)})
	must(io.WriteString(conn, "GET /upgrade HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: test\r\n\r\n"))(t)
	reader := bufio.NewReader(conn)
	equal(t, must(http.ReadResponse(reader, nil))(t).StatusCode, 101) //nolint:bodyclose // a 101 has none
	must(io.WriteString(conn, "ping\n"))(t)
	equal(t, must(reader.ReadString('\n'))(t), "Bearer "+hidden+" ping\n")

	check(t, os.WriteFile(file, []byte("\xff\xfen\x00e\x00w\x00\r\x00\n\x00"), 0o600)) // as PowerShell saves it
	equal(t, g.fetch("GET", "https://api.test/length", ""), "200 10")
	check(t, os.Remove(file))
	contains(t, g.fetch("GET", "https://api.test/length", ""), "secret for api.test can't be used: its file: no such file")
	g.Close()
	if told := fmt.Sprint(seen(w, &w.events), seen(w, &w.refusals), g.Env()); strings.Contains(told, secret) {
		t.Errorf("the secret is in %s", told)
	}
}

func TestMaskIsTheSameHoweverTheBodyIsSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(n int) (text string) {
		for range n {
			text += string("ab"[random.IntN(2)])
		}
		return text
	}
	for range 2000 {
		m, text := mask{word(1 + random.IntN(5)), word(4)}, word(random.IntN(40))
		want := []byte(text)
		for i := range text {
			for _, s := range m {
				if strings.HasPrefix(text[i:], s) {
					copy(want[i:], strings.Repeat("*", len(s)))
				}
			}
		}
		cut := random.IntN(len(text) + 1)
		source := io.MultiReader(strings.NewReader(text[:cut]), iotest.OneByteReader(strings.NewReader(text[cut:])))
		equal(t, string(must(io.ReadAll(&maskedBody{ReadCloser: io.NopCloser(source), mask: m}))(t)), string(want))
	}
}

func TestRecordAndReplay(t *testing.T) {
	w, path := newWorld(t, site(nil)), filepath.Join(t.TempDir(), "recording")
	requests := [][3]string{
		{"GET", "https://api.test/count?key=users-own"}, {"GET", "https://api.test/count?key=users-own"},
		{"POST", "http://other.test/count", "a"}, {"POST", "http://other.test/count", "b"},
		{"GET", "https://api.test/echo"}, {"HEAD", "https://other.test/length"}, {"GET", "https://api.test/empty"},
	}
	var answers []string
	for _, half := range [][][3]string{requests[:1], requests[1:]} { // with a crash between
		recorder := must(OpenRecorder(path, 1<<20))(t)
		g := w.guest(t, Config{Network: allow("*.test"), Record: recorder, Credentials: []Credential{{Host: "api.test", File: secretFile(t, secret)}}})
		for _, r := range half {
			answers = append(answers, g.fetch(r[0], r[1], r[2]))
		}
		g.Close()
		must(recorder.file.WriteString(`{"version":1,"ho`))(t)
		check(t, recorder.Close())
	}
	equal(t, fmt.Sprint(answers[:4]), "[200 1 200 2 200 3a 200 4b]")
	content := must(os.ReadFile(path))(t)
	for _, private := range []string{secret, "users-own", "cookie-value"} {
		if bytes.Contains(content, []byte(private)) {
			t.Errorf("the recording holds %q", private)
		}
	}

	dials := len(seen(w, &w.dialled)) + len(seen(w, &w.lookedUp))
	edited := "\ufeff" + strings.ReplaceAll(string(content), "\n", "\r\n")
	g := w.guest(t, Config{Replay: must(ReadRecording(strings.NewReader(edited)))(t)})
	for _, i := range []int{3, 2, 0, 1, 4, 5, 6} {
		equal(t, g.fetch(requests[i][0], requests[i][1], requests[i][2]), answers[i])
	}
	contains(t, g.fetch("GET", requests[0][1], ""), "more often than it was recorded")
	contains(t, g.fetch("POST", requests[2][1], "c"), "the recording has no POST")
	g.refused(t, "third.test", 0, "has nothing from third.test")
	equal(t, len(seen(w, &w.dialled))+len(seen(w, &w.lookedUp)), dials)

	for text, want := range map[string]string{`{"version":2}` + "\n": "version 2", "\nhello": "line 2"} {
		_, err := ReadRecording(strings.NewReader(text))
		contains(t, fmt.Sprint(err), want)
	}
}

func TestFullRecordingLetsTrafficGoOn(t *testing.T) {
	w, path := newWorld(t, site(nil)), filepath.Join(t.TempDir(), "recording")
	recorder := must(OpenRecorder(path, 4096))(t)
	g := w.guest(t, Config{Network: allow("api.test:443,5432"), Record: recorder})
	equal(t, g.fetch("GET", "https://api.test/count", ""), "200 1")
	equal(t, len(g.fetch("GET", "https://api.test/big", "")), 4+1<<20)
	equal(t, g.fetch("GET", "https://api.test/count", ""), "200 2")
	contains(t, w.lastRefusal(t).Message, "limit of 4096 bytes")
	tunnel := must(g.open("api.test", 5432))(t)
	must(io.WriteString(tunnel, "\x00not HTTP"))(t)
	check(t, tunnel.CloseWrite())
	equal(t, string(must(io.ReadAll(tunnel))(t)), "hello \x00not HTTP bye")
	contains(t, fmt.Sprint(recorder.Close()), "limit of 4096 bytes")
	equal(t, bytes.Count(must(os.ReadFile(path))(t), []byte("\n")), 1)
}

func TestAuthorityIsKept(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "egress")
	first := string(must(OpenAuthority(dir))(t).PEM())
	equal(t, string(must(OpenAuthority(dir))(t).PEM()), first)
	equal(t, strings.Contains(first, "PRIVATE"), false)
	equal(t, must(os.Stat(filepath.Join(dir, AuthorityFile)))(t).Mode().Perm(), 0o600)
}
