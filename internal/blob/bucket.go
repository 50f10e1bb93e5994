package blob

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// Up to wholeBytes go in one request. With S3's 10,000 parts, partBytes allows 160 GiB.
	wholeBytes = 4 << 20
	partBytes  = 16 << 20
)

// The URL is never quoted, in case someone has put a key in it.
var errBucketURL = errors.New("the S3 URL is not valid: write s3://BUCKET[/PREFIX][?endpoint=http[s]://HOST[:PORT]&region=REGION&role=instance], " +
	"and give the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")

// A Bucket is a Store in S3, which any number of processes can share.
type Bucket struct {
	client       *minio.Client
	name, prefix string
}

// OpenBucket connects to S3, and makes the bucket if it is missing.
func OpenBucket(ctx context.Context, address string) (*Bucket, error) {
	b, err := parseBucket(address)
	if err != nil {
		return nil, err
	}
	exists, err := b.client.BucketExists(ctx, b.name)
	if err == nil && !exists {
		if err = b.client.MakeBucket(ctx, b.name, minio.MakeBucketOptions{}); err != nil {
			if exists, _ = b.client.BucketExists(ctx, b.name); exists { // another node was quicker
				err = nil
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("use the bucket %q at %s: %w", b.name, b.client.EndpointURL().Host, err)
	}
	return b, nil
}

func parseBucket(address string) (*Bucket, error) {
	parsed, err := url.Parse(strings.TrimSpace(address))
	if err != nil || parsed.Scheme != "s3" || parsed.Host == "" || parsed.User != nil {
		return nil, errBucketURL
	}
	query, b := parsed.Query(), &Bucket{name: parsed.Host}
	for name := range query {
		if name != "endpoint" && name != "region" && (name != "role" || query.Get(name) != "instance") {
			return nil, errBucketURL
		}
	}
	if prefix := strings.Trim(parsed.Path, "/"); prefix != "" {
		b.prefix = prefix + "/"
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), "https://s3.amazonaws.com"))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errBucketURL
	}
	sources := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	// The machine's metadata service is asked only on request.
	if query.Has("role") || cmp.Or(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")) != "" {
		sources = append(sources, &credentials.IAM{})
	}
	b.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.NewChainCredentials(sources), Secure: endpoint.Scheme == "https",
		Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION")), MaxRetries: 3,
	})
	if err != nil {
		return nil, errBucketURL
	}
	return b, nil
}

func (b *Bucket) explain(key string, err error) error {
	switch response := minio.ToErrorResponse(err); {
	case err == nil:
		return nil
	case response.Code == minio.NoSuchKey:
		return fmt.Errorf("%w: %s", ErrNotFound, key)
	case response.StatusCode == http.StatusPreconditionFailed || response.Code == "ConditionalRequestConflict":
		return fmt.Errorf("%w: %s", ErrChanged, key)
	}
	return fmt.Errorf("S3: %s: %w", key, err)
}

// Put implements Store.
func (b *Bucket) Put(ctx context.Context, key string, content io.Reader) error {
	if err := checkKey(key); err != nil {
		return err
	}
	var start bytes.Buffer
	size, err := io.CopyN(&start, content, wholeBytes)
	switch {
	case err == nil:
		// The client would take an io.ErrUnexpectedEOF for the end, and store a part.
		_, err = b.client.PutObject(ctx, b.name, b.prefix+key, strictReader{io.MultiReader(&start, content)}, -1, minio.PutObjectOptions{PartSize: partBytes})
	case errors.Is(err, io.EOF):
		_, err = b.client.PutObject(ctx, b.name, b.prefix+key, bytes.NewReader(start.Bytes()), size, minio.PutObjectOptions{})
	}
	return b.explain(key, err)
}

type strictReader struct{ io.Reader }

func (r strictReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the content ends too soon")
	}
	return n, err
}

// Open implements Store.
func (b *Bucket) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	content, _, err := b.open(ctx, key)
	return content, err
}

func (b *Bucket) open(ctx context.Context, key string) (io.ReadCloser, Version, error) {
	if err := checkKey(key); err != nil {
		return nil, "", err
	}
	content, info, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{})
	return content, Version(info.ETag), b.explain(key, err)
}

// Has reports whether a blob exists.
func (b *Bucket) Has(ctx context.Context, key string) (bool, error) {
	_, err := b.client.StatObject(ctx, b.name, b.prefix+key, minio.StatObjectOptions{})
	if err = b.explain(key, err); errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Copy implements Store.
func (b *Bucket) Copy(ctx context.Context, from, to string) error {
	if err := errors.Join(checkKey(from), checkKey(to)); err != nil {
		return err
	}
	_, err := b.client.CopyObject(ctx, minio.CopyDestOptions{Bucket: b.name, Object: b.prefix + to}, minio.CopySrcOptions{Bucket: b.name, Object: b.prefix + from})
	if err != nil { // servers differ in how they say that the source is missing
		if exists, statErr := b.Has(ctx, from); statErr == nil && !exists {
			return fmt.Errorf("%w: %s", ErrNotFound, from)
		}
	}
	return b.explain(from, err)
}

// Delete implements Store.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	if err := checkKey(key); err != nil {
		return err
	}
	return b.explain(key, b.client.RemoveObject(ctx, b.name, b.prefix+key, minio.RemoveObjectOptions{}))
}

// Folders lists the names directly beneath a prefix that have blobs beneath them.
func (b *Bucket) Folders(ctx context.Context, prefix string) (names []string, err error) {
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix}) {
		if object.Err != nil {
			return nil, b.explain(prefix, object.Err)
		}
		if name, isFolder := strings.CutSuffix(strings.TrimPrefix(object.Key, b.prefix+prefix), "/"); isFolder {
			names = append(names, name)
		}
	}
	return names, ctx.Err()
}

// DeletePrefix implements Store.
func (b *Bucket) DeletePrefix(ctx context.Context, prefix string) error {
	if _, err := folderOf(prefix); err != nil {
		return err
	}
	var listErr error
	found := func(yield func(minio.ObjectInfo) bool) {
		for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true}) {
			if listErr = object.Err; listErr != nil || !yield(object) {
				return
			}
		}
	}
	results, err := b.client.RemoveObjectsWithIter(ctx, b.name, found, minio.RemoveObjectsOptions{})
	if err == nil {
		for result := range results {
			err = cmp.Or(err, result.Err)
		}
	}
	return b.explain(prefix, cmp.Or(err, listErr, ctx.Err()))
}
