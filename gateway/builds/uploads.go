package builds

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

const (
	maxUploads     = 1000
	maxUploadBytes = 4 << 30
	uploadLifetime = 24 * time.Hour
	// ticketLifetime is how long an upload may take to begin and end.
	ticketLifetime = time.Hour
)

// An upload is an archive that builds copy from.
type upload struct {
	ID string `json:"id"`
	// Blob differs each time, so that an upload in progress replaces nothing that a build is reading.
	Blob  string    `json:"blob"`
	Bytes int64     `json:"bytes"`
	Used  time.Time `json:"used"`
	// Ticket is the hash of the secret that lets its content be sent, until that has begun.
	Ticket  string `json:"ticket,omitempty"`
	IsWhole bool   `json:"whole,omitempty"`
}

func (u upload) hasExpired() bool {
	return time.Since(u.Used) > uploadLifetime || (!u.IsWhole && time.Since(u.Used) > ticketLifetime)
}

func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func newName() string { return strings.ToLower(rand.Text()) }

// uploadLimit bounds all of a tenant's uploads together.
func (s *Service) uploadLimit(tenant string) (int64, error) {
	name, profile, err := s.kernels.Profile(tenant, "")
	if err == nil {
		err = s.kernels.CheckBuild(tenant, name)
	}
	return min(maxUploadBytes, int64(profile.DiskBytes), cmp.Or(s.kernels.Quota(tenant).StorageBytes, maxUploadBytes)), err
}

// Expect readies an upload under a name that the tenant chose. It says whether there is one of that name
// already, and gives a ticket with which anyone can send it once.
func (s *Service) Expect(ctx context.Context, tenant, id string) (isPresent bool, ticket string, err error) {
	s.turnsOf(tenant) // so that it is swept
	secret, name := newName(), newName()
	err = s.edit(ctx, tenant, func(l *ledger) error {
		for i, u := range l.Uploads {
			if u.ID == id && u.IsWhole {
				isPresent, l.Uploads[i].Used = true, time.Now().UTC()
			}
		}
		l.Uploads = append(slices.DeleteFunc(l.Uploads, func(u upload) bool { return u.Blob == name }), upload{ID: id, Blob: name, Used: time.Now().UTC(), Ticket: hashOf(secret)})
		l.trimUploads(maxUploadBytes)
		return nil
	})
	return isPresent, secret + "." + tenant, err
}

// trimUploads drops the least recently used.
func (l *ledger) trimUploads(maxBytes int64) {
	slices.SortStableFunc(l.Uploads, func(a, b upload) int { return a.Used.Compare(b.Used) })
	for i, u := range slices.Backward(l.Uploads) {
		if maxBytes -= u.Bytes; maxBytes < 0 || len(l.Uploads)-i > maxUploads {
			l.Uploads = l.Uploads[i+1:]
			return
		}
	}
}

// Upload stores an archive for one build, and gives its name.
func (s *Service) Upload(ctx context.Context, tenant string, content io.Reader) (id string, bytes int64, err error) {
	id = newName()
	_, ticket, err := s.Expect(ctx, tenant, id)
	if err == nil {
		bytes, err = s.Redeem(ctx, ticket, content)
	}
	return id, bytes, err
}

// Redeem stores the archive that a ticket was given for.
func (s *Service) Redeem(ctx context.Context, ticket string, content io.Reader) (bytes int64, err error) {
	secret, tenant, _ := strings.Cut(ticket, ".")
	noTicket := web.Errorf(http.StatusForbidden, "this address for an upload is wrong, used or expired")
	if clean, err := tenants.ParseName("tenant", tenant); err != nil || clean != tenant {
		return 0, noTicket
	}
	var expected upload
	if err := s.edit(ctx, tenant, func(l *ledger) error {
		at := slices.IndexFunc(l.Uploads, func(u upload) bool { return u.Ticket == hashOf(secret) })
		if at >= 0 {
			l.Uploads[at].Ticket = ""
			expected = l.Uploads[at]
		} else if expected.ID == "" { // else an earlier try was stored after all
			return noTicket
		}
		return nil
	}); err != nil {
		return 0, err
	}
	limit, err := s.uploadLimit(tenant)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, ticketLifetime)
	defer cancel()
	leave, err := await(ctx, s.turnsOf(tenant).uploading)
	if err != nil {
		return 0, err
	}
	defer leave()
	counted := &boundedReader{content, 0, limit}
	key := keyOf(tenant, "uploads/"+expected.Blob)
	if err := s.shelf.Put(ctx, key, counted); err != nil {
		return 0, cmp.Or(counted.check(), err)
	}
	expected.Bytes, expected.Used, expected.IsWhole = counted.bytes, time.Now().UTC(), true
	return counted.bytes, s.edit(context.WithoutCancel(ctx), tenant, func(l *ledger) error {
		l.Uploads = slices.DeleteFunc(l.Uploads, func(u upload) bool { return u.Blob == expected.Blob || (u.ID == expected.ID && u.IsWhole) })
		l.Uploads = append(l.Uploads, expected)
		l.trimUploads(limit)
		return nil
	})
}

type boundedReader struct {
	io.Reader
	bytes, limit int64
}

func (b *boundedReader) check() error {
	if b.bytes > b.limit {
		return web.Errorf(http.StatusRequestEntityTooLarge, "the build's files are over the limit of %v; leave some out with .dockerignore", policy.Size(b.limit))
	}
	return nil
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.bytes += int64(n)
	return n, cmp.Or(b.check(), err)
}

func (l *ledger) findUpload(id string) (upload, error) {
	if at := slices.IndexFunc(l.Uploads, func(u upload) bool { return u.ID == id && u.IsWhole && !u.hasExpired() }); at >= 0 {
		return l.Uploads[at], nil
	}
	return upload{}, kernels.Refuse(kernels.ErrNotFound, "there is no context %.80q: it was never uploaded, is used up, or has made way for newer ones", id)
}

func (s *Service) openUpload(ctx context.Context, tenant, id string) (io.ReadCloser, error) {
	if id == "" {
		return nil, errors.New("the build was given no context to copy from")
	}
	for tries := 1; ; tries++ {
		l, err := s.read(ctx, tenant)
		if err != nil {
			return nil, err
		}
		u, err := l.findUpload(id)
		if err != nil {
			return nil, err
		}
		// Another upload of the same name may have just taken its place.
		if content, err := s.shelf.Open(ctx, keyOf(tenant, "uploads/"+u.Blob)); !errors.Is(err, blob.ErrNotFound) || tries == 3 {
			return content, err
		}
	}
}
