package remote

import (
	"context"

	"github.com/cellblock/cellblock/sandbox/link"
)

// Mirror makes all that is beneath the roots in one sandbox as it is in another. Both must
// be frozen. Bound it with ctx.
func Mirror(ctx context.Context, from, to *link.Listener, roots []link.Path) error {
	s, _, err := New(from, link.KernelSpec{}).begin(ctx, link.FileRequest{Action: link.FileMirrorOut, Roots: roots})
	if err != nil {
		return err
	}
	defer s.close()
	mirror := &Archive{stream: s, body: link.NewBodyReader(s)}
	_, err = New(to, link.KernelSpec{}).send(ctx, link.FileRequest{Action: link.FileMirrorIn, Roots: roots}, mirror)
	return err
}
