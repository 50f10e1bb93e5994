// Package client drives a Cellblock gateway: it makes sandboxed sessions, runs
// code in them, and moves files in and out.
//
// Every value here is safe for concurrent use unless it says otherwise. A nil
// options pointer means the defaults, and so does a zero field. Structs gain
// fields over time, so name the fields in their literals.
//
// Code that fails is not an error of the call: see [Result.Status]. Text from a
// session is whatever its code wrote, so escape it before showing it.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"
)

// DefaultURL is where a gateway listens unless told otherwise.
const DefaultURL = "http://127.0.0.1:8890"

// maxAnswerBytes bounds what is read into memory: one answer, or one event.
const maxAnswerBytes = 512 << 20

// Options configure a [Client].
type Options struct {
	Token string
	// HTTPClient should have no Timeout, since code may run for long. Contexts
	// bound the calls.
	HTTPClient *http.Client
}

// A Client calls one gateway with one token.
type Client struct {
	base, token string
	http        *http.Client
}

// New makes a client of the gateway at a URL, which includes its base path if it
// has one. It makes no request.
func New(gatewayURL string, o *Options) (*Client, error) {
	options := orZero(o)
	parsed, err := url.Parse(strings.TrimSpace(gatewayURL))
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.RawQuery != "" || parsed.Fragment != "" {
		return nil, fmt.Errorf("%w: a gateway's URL is like %s, with no query", ErrInvalid, DefaultURL)
	}
	token := strings.TrimSpace(options.Token)
	if strings.ContainsFunc(token, unicode.IsControl) {
		return nil, fmt.Errorf("%w: the token has a control character", ErrInvalid)
	}
	// A redirect would turn a POST into a GET, whose success means something else.
	direct := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &Client{strings.TrimRight(parsed.String(), "/"), token, cmp.Or(options.HTTPClient, direct)}, nil
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// A request's body is nil, an io.Reader, or a value to send as JSON.
type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         any
	// contentType is that of an io.Reader.
	contentType string
}

func (c *Client) address(r request) string {
	if len(r.query) == 0 {
		return c.base + r.path
	}
	return c.base + r.path + "?" + r.query.Encode()
}

func (c *Client) authorize(header http.Header) http.Header {
	if c.token != "" {
		header.Set("Authorization", "token "+c.token)
	}
	return header
}

// open returns a successful response, whose body the caller closes.
func (c *Client) open(ctx context.Context, r request) (*http.Response, error) {
	body, isRaw := r.body.(io.Reader)
	contentType := cmp.Or(r.contentType, "application/octet-stream")
	if !isRaw && r.body != nil {
		encoded, err := json.Marshal(r.body)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		body, contentType = bytes.NewReader(encoded), "application/json"
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, c.address(r), body)
	if err != nil {
		return nil, err
	}
	if r.header != nil {
		outgoing.Header = r.header.Clone()
	}
	if c.authorize(outgoing.Header); body != nil {
		outgoing.Header.Set("Content-Type", contentType)
	}
	response, err := c.http.Do(outgoing)
	if err != nil {
		return nil, lost(ctx, err)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, refusal(response)
	}
	return response, nil
}

func (c *Client) read(ctx context.Context, r request) ([]byte, error) {
	response, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes+1))
	switch {
	case err != nil:
		return nil, lost(ctx, err)
	case len(data) > maxAnswerBytes:
		return nil, errTooLarge
	}
	return data, nil
}

// send makes a request whose answer is of no interest.
func (c *Client) send(ctx context.Context, r request) error {
	_, err := c.read(ctx, r)
	return err
}

func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	data, err := c.read(ctx, r)
	if err != nil {
		return nil, err
	}
	return decode[T](data)
}

func decode[T any](data []byte) (*T, error) {
	value := new(T)
	if err := json.Unmarshal(data, value); err != nil {
		return nil, fmt.Errorf("the answer is not a Cellblock gateway's: %w", err)
	}
	return value, nil
}

// fetchList reads the array that an answer has under a key.
func fetchList[T any](ctx context.Context, c *Client, r request, key string) ([]T, error) {
	fields, err := fetch[map[string]json.RawMessage](ctx, c, r)
	if err != nil {
		return nil, err
	}
	list, err := decode[[]T]((*fields)[key])
	return orZero(list), err
}

// segment makes a name one element of a path. A gateway cleans its paths, so a
// name that is empty, dots or has slashes could otherwise reach another route.
func segment(name string) string {
	if strings.Trim(name, ".") == "" || strings.Contains(name, "/") {
		name = `"` + strings.ReplaceAll(name, "/", "%2F") + `"`
	}
	return "/" + url.PathEscape(name)
}

// queryOf takes names and values, and leaves out the zero values.
func queryOf(pairs ...any) url.Values {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		text, isText := pairs[i+1].(string)
		if !isText {
			text = fmt.Sprint(pairs[i+1])
		}
		if text != "" && (isText || (text != "0" && text != "false")) {
			query.Set(pairs[i].(string), text)
		}
	}
	return query
}

// seconds leaves a zero out of a request, so that it means the default.
func seconds(d time.Duration) *float64 {
	if d == 0 {
		return nil
	}
	return new(d.Seconds())
}
