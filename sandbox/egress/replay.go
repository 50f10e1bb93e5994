package egress

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
)

// A Recording answers one session's requests in place of the network.
type Recording struct {
	ports map[string][]uint16

	mu      sync.Mutex
	waiting map[string][]exchange // by key, in the order recorded
}

// ReadRecording reads what a Recorder wrote.
func ReadRecording(r io.Reader) (*Recording, error) {
	exchanges, _, err := readExchanges(r)
	if err != nil {
		return nil, err
	}
	recording := &Recording{ports: map[string][]uint16{}, waiting: map[string][]exchange{}}
	for _, e := range exchanges {
		recording.waiting[e.Key] = append(recording.waiting[e.Key], e)
		if !slices.Contains(recording.ports[e.Host], e.Port) {
			recording.ports[e.Host] = append(recording.ports[e.Host], e.Port)
		}
	}
	return recording, nil
}

func (r *Recording) answer(c *connection, request *http.Request) (*http.Response, error) {
	key := newExchangeKey(request)
	if request.Body != nil {
		if _, err := io.Copy(io.Discard, request.Body); err != nil {
			return nil, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	queue, known := r.waiting[key.sum()]
	switch {
	case !known:
		return nil, c.refusal(NotRecorded, "the recording has no %.20s request to %s with this URL and body", request.Method, c)
	case len(queue) == 0:
		return nil, c.refusal(NotRecorded, "this %.20s request to %s was made more often than it was recorded", request.Method, c)
	}
	r.waiting[key.sum()] = queue[1:]
	response := &http.Response{
		StatusCode: queue[0].Status, Header: http.Header{}, Request: request,
		Body: io.NopCloser(bytes.NewReader(queue[0].Body)), ContentLength: int64(len(queue[0].Body)),
	}
	maps.Copy(response.Header, queue[0].Header)
	return response, nil
}
