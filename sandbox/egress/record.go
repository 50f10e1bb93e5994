package egress

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"sync"

	"github.com/cellblock/cellblock/internal/textfile"
)

const (
	recordingVersion = 1
	// MaxRecordingBytes bounds a recording, which is held in memory for a replay.
	MaxRecordingBytes = 256 << 20
)

// An exchange is one line of a recording. Of the request it keeps only a hash,
// since its URL, headers and body may hold the user's own keys.
type exchange struct {
	Version int         `json:"version"`
	Host    string      `json:"host"`
	Port    uint16      `json:"port"`
	Key     string      `json:"key"`
	Status  int         `json:"status"`
	Header  http.Header `json:"header"`
	Body    []byte      `json:"body"`
}

// An exchangeKey hashes a request's method, URL and range, and its body as that is read.
type exchangeKey struct {
	io.ReadCloser
	mu   sync.Mutex
	hash hash.Hash
}

func newExchangeKey(request *http.Request) *exchangeKey {
	key := &exchangeKey{ReadCloser: request.Body, hash: sha256.New()}
	_, _ = fmt.Fprintf(key.hash, "%s\n%s\n%s\n", request.Method, request.URL, request.Header.Get("Range"))
	if request.Body != nil {
		request.Body = key
	}
	return key
}

func (k *exchangeKey) Read(p []byte) (int, error) {
	n, err := k.ReadCloser.Read(p)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.hash.Write(p[:n])
	return n, err
}

func (k *exchangeKey) sum() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return hex.EncodeToString(k.hash.Sum(nil))
}

// A Recorder writes exchanges to a file. Once that is full it takes no more,
// and the user is told; traffic goes on.
type Recorder struct {
	file  *os.File
	limit int64

	mu      sync.Mutex
	used    int64 // written, or held for answers under way
	stopped error
}

// OpenRecorder makes a recording of at most maxBytes, or goes on with the one at path.
func OpenRecorder(path string, maxBytes int64) (*Recorder, error) {
	if maxBytes <= 0 || maxBytes > MaxRecordingBytes {
		return nil, fmt.Errorf("a recording's size must be from 1 to %d bytes", MaxRecordingBytes)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	_, whole, err := readExchanges(file)
	if err == nil {
		err = file.Truncate(whole) // a crash may have torn the last line
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return &Recorder{file: file, limit: maxBytes, used: whole}, nil
}

// Close makes the recording durable, and says if it is incomplete.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.stopped, r.file.Sync(), r.file.Close())
}

// take claims or frees room, writes the line if there is one, and reports whether recording goes on.
func (r *Recorder) take(c *connection, room int64, line []byte) bool {
	r.mu.Lock()
	wasOn := r.stopped == nil
	if r.used += room; wasOn && r.used > r.limit {
		r.stopped = fmt.Errorf("the recording has reached its limit of %d bytes", r.limit)
	} else if wasOn && line != nil {
		if _, err := r.file.Write(line); err != nil {
			r.stopped = fmt.Errorf("the recording can't be written: %w", withoutPath(err))
		}
	}
	stopped := r.stopped
	r.mu.Unlock()
	if tell := c.proxy.config.OnRefusal; wasOn && stopped != nil && tell != nil {
		tell(*c.refusal(NotRecorded, "%v; requests from now on are made, and not recorded", stopped))
	}
	return stopped == nil
}

func (r *Recorder) watch(c *connection, key *exchangeKey, response *http.Response) {
	header := response.Header.Clone()
	header.Del("Set-Cookie")
	response.Body = &recordedBody{
		ReadCloser: response.Body, recorder: r, connection: c, key: key,
		entry: &exchange{Version: recordingVersion, Host: c.host, Port: c.port, Status: response.StatusCode, Header: header},
	}
	if response.ContentLength == 0 || response.Request.Method == http.MethodHead {
		_, _ = response.Body.Read(nil) // now, since the header alone lets the client go on
	}
}

// A recordedBody writes its exchange before it gives up the last byte, so that
// a client's next request is recorded later.
type recordedBody struct {
	io.ReadCloser
	recorder   *Recorder
	connection *connection
	key        *exchangeKey
	entry      *exchange // nil once written or given up
	held       int64
}

func (b *recordedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.entry == nil {
		return n, err
	}
	b.entry.Body = append(b.entry.Body, p[:n]...)
	size := int64(base64.StdEncoding.EncodedLen(len(b.entry.Body)))
	var line []byte
	if err == io.EOF {
		b.entry.Key = b.key.sum()
		line, _ = json.Marshal(b.entry) // an exchange always encodes
		line = append(line, '\n')
		size = int64(len(line))
	}
	goesOn := b.recorder.take(b.connection, size-b.held, line)
	if b.held = size; !goesOn || line != nil {
		b.entry = nil
	}
	return n, err
}

func (b *recordedBody) Close() error {
	if b.entry != nil {
		b.entry = nil
		b.recorder.take(b.connection, -b.held, nil)
	}
	return b.ReadCloser.Close()
}

// readExchanges also returns where the last whole line ends.
func readExchanges(r io.Reader) (exchanges []exchange, whole int64, err error) {
	content, err := io.ReadAll(io.LimitReader(r, MaxRecordingBytes+1))
	if err != nil {
		return nil, 0, err
	}
	if len(content) > MaxRecordingBytes {
		return nil, 0, fmt.Errorf("the recording is over %d bytes", MaxRecordingBytes)
	}
	number := 0
	for raw := range bytes.Lines(content) {
		number++
		line := bytes.Trim(textfile.Decode(raw), " \r\n") // by the line, since whole counts the file's own bytes
		var e exchange
		switch err := json.Unmarshal(line, &e); {
		case len(line) == 0:
		case e.Version > recordingVersion:
			return nil, 0, fmt.Errorf("the recording has version %d, and this Cellblock knows up to %d", e.Version, recordingVersion)
		case err == nil && e.Version > 0 && e.Status >= 200 && e.Status <= 999:
			exchanges = append(exchanges, e)
		case line[0] != '{' || raw[len(raw)-1] == '\n':
			return nil, 0, fmt.Errorf("line %d of the recording is not an exchange", number)
		}
		if raw[len(raw)-1] == '\n' {
			whole += int64(len(raw))
		}
	}
	return exchanges, whole, nil
}
