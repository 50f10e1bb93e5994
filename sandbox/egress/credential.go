package egress

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/textfile"
)

// PlaceholderValue is what a sandbox finds in a Credential's Placeholder.
const PlaceholderValue = "cellblock-placeholder"

const maxSecretBytes = 16 << 10

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// A Credential is a secret header that the proxy sets on requests to one host.
// It says where the secret is and never holds it. It doesn't allow the host.
type Credential struct {
	// Host is one name or address, with ports if not 80 and 443.
	Host string `json:"host" toml:"host"`
	// Header is Authorization by default.
	Header string `json:"header,omitempty" toml:"header,omitempty"`
	// Scheme goes before the secret. It is Bearer if Header is left out.
	Scheme string `json:"scheme,omitempty" toml:"scheme,omitempty"`
	// User makes the secret the password of Basic authentication.
	User string `json:"user,omitempty" toml:"user,omitempty"`
	// File or Env, a variable of the gateway's, is read for each request.
	File string `json:"file,omitempty" toml:"file,omitempty"`
	Env  string `json:"env,omitempty" toml:"env,omitempty"`
	// Placeholder names a variable that is set in the sandbox, for libraries that insist on a key.
	Placeholder string `json:"placeholder,omitempty" toml:"placeholder,omitempty"`
	// PlainHTTP sends the secret without TLS too.
	PlainHTTP bool `json:"plain_http,omitempty" toml:"plain_http,omitempty"`
}

type credential struct {
	Credential
	rule policy.HostRule
}

// Validate checks the settings, and that the secret can be read now.
func (c Credential) Validate() error {
	compiled, err := c.compile()
	if err == nil {
		_, err = compiled.apply(http.Header{})
	}
	return err
}

func (c Credential) compile() (credential, error) {
	rule, err := policy.ParseHostRule(c.Host)
	if err != nil {
		return credential{}, fmt.Errorf("a credential's host: %w", err)
	}
	if c.Header == "" {
		c.Header, c.Scheme = "Authorization", cmp.Or(c.Scheme, "Bearer")
	}
	var problem string
	switch {
	case !rule.IsExact():
		problem = "must name one host, with no wildcard or range"
	case (c.File == "") == (c.Env == ""):
		problem = "needs either file or env"
	case !httpguts.ValidHeaderFieldName(c.Header) || !httpguts.ValidHeaderFieldValue(c.Scheme):
		problem = "has a header or a scheme that HTTP doesn't allow"
	case c.Placeholder != "" && !variableName.MatchString(c.Placeholder):
		problem = "has a placeholder that is not a variable's name"
	default:
		return credential{Credential: c, rule: rule}, nil
	}
	return credential{}, fmt.Errorf("the credential for %s %s", rule.Host(), problem)
}

// apply sets the header, and returns the forms in which a server might echo the secret.
func (c credential) apply(header http.Header) ([]string, error) {
	secret, err := c.read()
	if err != nil {
		return nil, fmt.Errorf("the secret for %s can't be used: %w", c.rule.Host(), err)
	}
	scheme, value := c.Scheme, secret
	if c.User != "" {
		scheme, value = "Basic", base64.StdEncoding.EncodeToString([]byte(c.User+":"+secret))
	}
	header.Set(c.Header, strings.TrimSpace(strings.TrimSpace(scheme)+" "+value))
	return append(echoesOf(secret), echoesOf(value)...), nil
}

func echoesOf(secret string) []string {
	return []string{secret, url.QueryEscape(secret), strings.ReplaceAll(secret, "/", `\/`)}
}

func (c credential) read() (string, error) {
	secret := os.Getenv(c.Env)
	if c.File != "" {
		file, err := os.Open(c.File)
		if err != nil {
			return "", withoutPath(err)
		}
		defer file.Close()
		content, err := io.ReadAll(io.LimitReader(file, 4*maxSecretBytes)) // too long, even in UTF-16
		if err != nil {
			return "", withoutPath(err)
		}
		secret = string(textfile.Decode(content))
	}
	switch trimmed := strings.Trim(secret, " \t\r\n\ufeff"); {
	case trimmed == "":
		return "", errors.New("it is empty or not set")
	case len(secret) > maxSecretBytes || !httpguts.ValidHeaderFieldValue(trimmed):
		return "", errors.New("it must be one line of at most 16 KiB")
	default:
		return trimmed, nil
	}
}

// withoutPath keeps the host's layout from the sandbox.
func withoutPath(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("its file: %w", pathError.Err)
	}
	return err
}

func (c *connection) credentials() (matching []credential) {
	for _, candidate := range c.proxy.credentials {
		if candidate.rule.Matches(c.host) && candidate.rule.HasPort(c.port) {
			matching = append(matching, candidate)
		}
	}
	return matching
}
