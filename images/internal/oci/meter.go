package oci

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
)

// maxDescriptionBytes bounds an image's indexes, manifest and config together. They are read whole, and can
// decode to sixty times their size.
const maxDescriptionBytes = 2 << 20

var errDescriptionTooLarge = fmt.Errorf("its manifest and config are over the limit of %d MiB", maxDescriptionBytes>>20)

// A meteredTransport bounds all that is read until the image is open, wherever redirects lead. What follows
// are layers, which a tree's budget bounds.
type meteredTransport struct {
	next   http.RoundTripper
	isOpen atomic.Bool
	read   atomic.Int64
}

func (t *meteredTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil && !t.isOpen.Load() {
		response.Body = meteredBody{response.Body, &t.read}
	}
	return response, err
}

type meteredBody struct {
	io.ReadCloser
	read *atomic.Int64
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.read.Add(int64(n)) > maxDescriptionBytes {
		return 0, errDescriptionTooLarge
	}
	return n, err
}
