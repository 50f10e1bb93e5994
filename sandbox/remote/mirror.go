package remote

import (
	"context"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/sandbox/link"
)

// Mirror makes all that is beneath the roots in one sandbox as it is in another. Both must
// be frozen. Bound it with ctx. If root has acted in either, that is all of their own files.
func Mirror(ctx context.Context, from, to *link.Listener, roots []link.Path) error {
	hadRoot, err := from.HadRoot(ctx)
	if err == nil && !hadRoot {
		hadRoot, err = to.HadRoot(ctx)
	}
	if err != nil {
		return err
	}
	if hadRoot {
		roots = append([]link.Path{"/"}, slices.DeleteFunc(slices.Clone(roots), func(root link.Path) bool { return !strings.HasPrefix(string(root), "/dev/") })...)
	}
	s, _, err := New(from, link.KernelSpec{AsRoot: hadRoot}).begin(ctx, link.FileRequest{Action: link.FileMirrorOut, Roots: roots})
	if err != nil {
		return err
	}
	defer s.close()
	mirror := &Archive{stream: s, body: link.NewBodyReader(s)}
	_, err = New(to, link.KernelSpec{AsRoot: hadRoot}).send(ctx, link.FileRequest{Action: link.FileMirrorIn, Roots: roots}, mirror)
	return err
}
