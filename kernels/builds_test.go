package kernels

import (
	"errors"
	"testing"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/internal/shelf"
)

func TestAnImageOnAnotherNodeHasAnOutline(t *testing.T) {
	ctx := t.Context()
	names, shelfErr := shelf.Open(t.TempDir(), nil)
	here, hereErr := images.Open(t.TempDir())
	there, thereErr := images.Open(t.TempDir())
	file, err := dockerfile.Parse([]byte("FROM scratch"))
	if err := errors.Join(shelfErr, hereErr, thereErr, err); err != nil {
		t.Fatal(err)
	}
	var id string
	if err := images.NewOwned(ctx, there, names).Build(ctx, "a", images.DockerBuild{Name: "app", File: file}, images.Confinement{Say: func(string) {}}, func(image images.Image) error {
		id = image.ID
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	m := &Manager{cfg: Config{Images: here, OwnImages: images.NewOwned(ctx, here, names)}}
	if image, err := m.outlineImage("a", id); err != nil || image.Name != "app" {
		t.Errorf("got %+v, %v", image, err)
	}
	if _, err := m.outlineImage("stranger", id); !errors.Is(err, images.ErrNotFound) {
		t.Errorf("a stranger got %v", err)
	}
}
