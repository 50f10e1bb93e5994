package kernelstest

import (
	"context"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/blob"
)

func (oneImage) Pull(context.Context, *blob.Bucket, string) (images.Image, error) { return image, nil }
