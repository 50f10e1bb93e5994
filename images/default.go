package images

import (
	"context"

	"github.com/cellblock/cellblock/images/internal/debian"
)

// Default is the name of the image that a session gets unless it asks for another.
const Default = "python3"

// defaultPreload is for any image with ipykernel; the modules that it lacks are skipped.
var defaultPreload = []string{"numpy", "pandas", "matplotlib.pyplot"}

// EnsureDefault returns the default image. If the store lacks it, or has one from an older
// definition, it comes from the user's cache or else is built, which takes minutes.
// o.Progress gets nothing when there is nothing to do.
func (s *Store) EnsureDefault(ctx context.Context, o BuildOptions) (Image, error) {
	b := s.newBuilder(o)
	defer b.display.Close()
	j, err := b.shippedJob(ctx, Default)
	if err != nil {
		return Image{}, err
	}
	return s.ensure(ctx, j.def, b.display)
}

// CheckBuild says why this machine can't build an image and how to put it right, or returns nil.
func CheckBuild() error { return debian.CheckHost() }
