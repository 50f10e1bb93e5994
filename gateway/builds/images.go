package builds

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels"
)

func statOf(image images.Image) (bytes int64, built time.Time) {
	info, err := os.Stat(image.RootFS)
	if err != nil { // it was removed just now
		return 0, time.Time{}
	}
	return info.Size(), info.ModTime().UTC()
}

func describeImage(image images.Image) client.ImageInfo {
	info := client.ImageInfo{Name: image.Name, ID: image.ID, HasKernel: image.HasKernel(), Language: image.Kernel.Language}
	info.Bytes, info.Created = statOf(image)
	return info
}

func describeEntry(e images.Entry) client.ImageInfo {
	return client.ImageInfo{Name: e.Name, Tag: e.Tag, ID: e.ID, Build: e.Build, Bytes: e.Bytes, Created: e.Time, HasKernel: e.HasKernel, Language: e.Language}
}

// ListImages gives the gateway's images, and then the tenant's.
func (s *Service) ListImages(ctx context.Context, tenant string) (list []client.ImageInfo, err error) {
	shared, err := s.kernels.GatewayImages()
	entries, ownErr := s.Images.Entries(ctx, tenant)
	for _, image := range shared {
		list = append(list, describeImage(image))
	}
	for _, entry := range entries {
		list = append(list, describeEntry(entry))
	}
	return list, errors.Join(err, ownErr)
}

// Describe finds NAME or NAME:TAG as a new session would.
func (s *Service) Describe(ctx context.Context, tenant, reference string) (client.ImageDetails, error) {
	image, err := s.kernels.ImageNamed(tenant, reference)
	if err != nil {
		return client.ImageDetails{}, err
	}
	details := client.ImageDetails{
		ImageInfo: describeImage(image), User: image.User, WorkDir: image.WorkDir, Start: image.Start, Ready: image.Ready, Env: image.Env, Lock: image.Lock,
	}
	if entry, err := s.Images.Entry(ctx, tenant, reference); err == nil && entry.ID == image.ID {
		details.ImageInfo = describeEntry(entry)
	}
	if image.HasKernel() {
		details.Kernel, err = json.Marshal(image.Kernel)
	}
	return details, err
}

// Tag gives more tags to one of the tenant's images.
func (s *Service) Tag(ctx context.Context, caller web.Caller, reference string, given []string) (entry images.Entry, tags []string, err error) {
	if len(given) == 0 {
		return entry, nil, invalid(errors.New("give at least one tag"))
	}
	if tags, err = images.CleanTags(given); err != nil {
		return entry, nil, invalid(err)
	}
	entry, err = s.Images.Tag(ctx, caller.Tenant, reference, tags)
	return entry, tags, s.conclude(caller, "tag", reference, tags, err)
}

// Delete removes NAME:TAG, or some tags of NAME, or without any all of them.
func (s *Service) Delete(ctx context.Context, caller web.Caller, reference string, tags ...string) (err error) {
	name, tag := images.SplitTag(reference)
	if tag != "" {
		tags = append(slices.Clone(tags), tag)
	}
	if len(tags) > 0 {
		if tags, err = images.CleanTags(tags); err != nil {
			return invalid(err)
		}
	}
	return s.conclude(caller, "delete", name, tags, s.Images.Remove(ctx, caller.Tenant, name, tags...))
}

func (s *Service) conclude(caller web.Caller, action, reference string, tags []string, err error) error {
	switch name, _ := images.SplitTag(reference); {
	case errors.Is(err, images.ErrNotFound):
		if _, sharedErr := s.cfg.Images.Get(name); sharedErr == nil {
			return kernels.Refuse(kernels.ErrConflict, "%q is one of the gateway's own images, which only its operator can change, in its data folder", name)
		}
		return kernels.Refuse(kernels.ErrNotFound, "%v", err)
	case errors.Is(err, images.ErrTooMany):
		return kernels.Refuse(kernels.ErrConflict, "%v", err)
	case err == nil:
		s.kernels.Audit().Record(audit.Event{
			Type: audit.Image, Tenant: caller.Tenant, Token: caller.TokenName, Action: action, Name: reference, Outcome: "ok", Detail: strings.Join(tags, ","),
		})
		s.sweepSoon()
	}
	return err
}
