package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/refusal"
	"github.com/cellblock/cellblock/internal/shelf"
)

// DefaultTag is the tag that a bare name stands for.
const DefaultTag = "default"

// MaxTags bounds a tenant's names and tags together.
const MaxTags = 200

// lookUpWait bounds a look at the names for which the last one can stand in.
const lookUpWait = 2 * time.Second

// ErrTooMany means that a tenant is at MaxTags.
var ErrTooMany = errors.New("too many images")

var tagPattern = regexp.MustCompile(`^[a-z0-9_][a-z0-9._-]{0,127}$`)

// Owned is the images that tenants have built. Their files are in a Store like any other's, and their
// names are on a shelf, apart for each tenant. It is safe for concurrent use.
type Owned struct {
	store *Store
	shelf *shelf.Shelf

	mu sync.Mutex
	// seen has each tenant's names as they were last read.
	seen map[string]catalog
	// These keep Sweep from the images that builds are using, and that sessions may be starting from.
	held  map[string]int
	given map[string]time.Time
}

// An Entry is a name and a tag, with what any node can say of their image without having it.
type Entry struct {
	Name string `json:"name"`
	Tag  string `json:"tag"`
	ID   string `json:"id"`
	// Build made the image, and Key stands for all that went into it.
	Build string `json:"build,omitempty"`
	Key   string `json:"key"`
	// Time is when it got the tag, or in Unnamed when it was built or lost its last name.
	Time      time.Time `json:"time"`
	Bytes     int64     `json:"bytes"`
	HasKernel bool      `json:"has_kernel,omitempty"`
	Language  string    `json:"language,omitempty"`
}

type catalog struct {
	Named []Entry `json:"named"`
	// Unnamed are the images that have lost their last name, or have yet to get one, until they are deleted.
	Unnamed []Entry `json:"unnamed,omitempty"`
}

// NewOwned clears what builds left when the last gateway ended.
func NewOwned(ctx context.Context, store *Store, names *shelf.Shelf) *Owned {
	store.sweepDrafts(ctx)
	return &Owned{store: store, shelf: names, seen: map[string]catalog{}, held: map[string]int{}, given: map[string]time.Time{}}
}

// SplitTag reads NAME or NAME:TAG, in any case.
func SplitTag(reference string) (name, tag string) {
	name, tag, _ = strings.Cut(strings.ToLower(strings.TrimSpace(reference)), ":")
	return name, tag
}

// CleanTags checks tags, and drops repeats. None means DefaultTag.
func CleanTags(given []string) (tags []string, err error) {
	if len(given) > MaxTags {
		return nil, fmt.Errorf("there are over %d tags", MaxTags)
	}
	for _, tag := range given {
		if tag = strings.ToLower(strings.TrimSpace(tag)); !tagPattern.MatchString(tag) {
			return nil, fmt.Errorf("%.80q can't be a tag, which has up to 128 of a-z, 0-9, dots, dashes and underscores", tag)
		} else if !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	if len(tags) == 0 {
		return []string{DefaultTag}, nil
	}
	return tags, nil
}

func (o *Owned) document(tenant string) shelf.Document[catalog] {
	return shelf.Document[catalog]{Shelf: o.shelf, Key: "tenants/v1/" + tenant + "/images", Version: 1}
}

func (o *Owned) note(tenant string, c catalog, err error) (catalog, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil {
		o.seen[tenant] = c
	}
	return o.seen[tenant], err
}

// read gives the last catalog with an error.
func (o *Owned) read(ctx context.Context, tenant string) (catalog, error) {
	c, err := o.document(tenant).Read(ctx)
	return o.note(tenant, c, err)
}

// glance is read for callers that must go on while the bucket is away.
func (o *Owned) glance(tenant string) catalog {
	ctx, cancel := context.WithTimeout(context.Background(), lookUpWait)
	defer cancel()
	c, _ := o.read(ctx, tenant)
	return c
}

// edit moves the images that change leaves without a name to Unnamed.
func (o *Owned) edit(ctx context.Context, tenant string, change func(*catalog) error) error {
	c, err := o.document(tenant).Edit(ctx, func(c *catalog) error {
		before := slices.Clone(c.Named)
		if err := change(c); err != nil {
			return err
		}
		for _, entry := range before {
			if !hasID(c.Named, entry.ID) && !hasID(c.Unnamed, entry.ID) {
				entry.Time = time.Now().UTC()
				c.Unnamed = append(c.Unnamed, entry)
			}
		}
		c.Unnamed = slices.DeleteFunc(c.Unnamed, func(e Entry) bool { return hasID(c.Named, e.ID) })
		slices.SortFunc(c.Named, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Tag, b.Tag)) })
		return nil
	})
	_, err = o.note(tenant, c, err)
	return err
}

func hasID(entries []Entry, id string) bool {
	return slices.ContainsFunc(entries, func(e Entry) bool { return e.ID == id })
}

// lookUp takes a build's id for a tag too.
func (c catalog) lookUp(reference string) (Entry, error) {
	name, tag := SplitTag(reference)
	for _, entry := range c.Named {
		if entry.Name == name && (entry.Tag == cmp.Or(tag, DefaultTag) || (tag != "" && entry.Build == tag)) {
			return entry, nil
		}
	}
	return Entry{}, refusal.New(ErrNotFound, "the tenant has no image named %.200q", reference)
}

// Entries lists a tenant's names and tags in order.
func (o *Owned) Entries(ctx context.Context, tenant string) ([]Entry, error) {
	c, err := o.read(ctx, tenant)
	return c.Named, err
}

// Entry finds NAME or NAME:TAG.
func (o *Owned) Entry(ctx context.Context, tenant, reference string) (Entry, error) {
	c, err := o.read(ctx, tenant)
	if err != nil {
		return Entry{}, err
	}
	return c.lookUp(reference)
}

// List gives the images that have the default tag. Of one that is not on this node it knows little.
func (o *Owned) List(tenant string) (list []Image) {
	for _, entry := range o.glance(tenant).Named {
		if entry.Tag == DefaultTag {
			list = append(list, o.outline(entry))
		}
	}
	return list
}

// Outline is what List would say of one of the tenant's images, whether or not it has a name.
func (o *Owned) Outline(tenant, id string) (Image, error) {
	c := o.glance(tenant)
	for _, entry := range slices.Concat(c.Named, c.Unnamed) {
		if entry.ID == id {
			return o.outline(entry), nil
		}
	}
	return Image{}, ErrNotFound
}

func (o *Owned) outline(entry Entry) Image {
	image, err := o.store.ByID(entry.ID)
	if err != nil {
		image = Image{ID: entry.ID, Name: entry.Name, Kernel: Kernelspec{DisplayName: entry.Name, Language: entry.Language}}
		if entry.HasKernel {
			image.Kernel.Argv = []string{entry.Language}
		}
	}
	return image
}

// Get finds an image to start a session from, and brings it to this node.
func (o *Owned) Get(ctx context.Context, tenant, reference string) (Image, error) {
	m, err := o.find(ctx, tenant, reference, func(id string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.given[id] = time.Now()
	})
	return m.Image, err
}

func (o *Owned) find(ctx context.Context, tenant, reference string, keep func(id string)) (manifest, error) {
	entry, err := o.Entry(ctx, tenant, reference)
	if err != nil {
		return manifest{}, err
	}
	keep(entry.ID)
	if o.shelf.Bucket != nil {
		_, err = o.store.Pull(ctx, o.shelf.Bucket, entry.ID)
	}
	m, readErr := o.store.manifestByID(entry.ID)
	if err = cmp.Or(err, readErr); errors.Is(err, ErrNotFound) || errors.Is(err, blob.ErrNotFound) {
		err = fmt.Errorf("%w: the files of %s are gone; build it again", ErrDamaged, entry.Name)
	}
	return m, err
}

// Bytes is the size of a tenant's named images, and of the others that are in use.
func (o *Owned) Bytes(tenant string, inUse map[string]bool) (total int64) {
	c, counted := o.glance(tenant), map[string]bool{}
	for i, entry := range slices.Concat(c.Named, c.Unnamed) {
		if !counted[entry.ID] && (i < len(c.Named) || inUse[entry.ID]) {
			total, counted[entry.ID] = total+entry.Bytes, true
		}
	}
	return total
}

// share lists a new image as unnamed, so that a failure leaves nothing unknown, and gives it to every node.
func (o *Owned) share(ctx context.Context, m manifest, say func(string)) error {
	err := o.edit(ctx, m.Owner, func(c *catalog) error {
		c.Unnamed = append(slices.DeleteFunc(c.Unnamed, func(e Entry) bool { return e.ID == m.ID }), entryOf(m))
		return nil
	})
	if err != nil || o.shelf.Bucket == nil {
		return err
	}
	say("Giving the image to the cluster")
	return o.store.upload(ctx, o.shelf.Bucket, m.Image)
}

func entryOf(m manifest) Entry {
	return Entry{
		Name: m.Name, ID: m.ID, Key: m.Definition, Time: time.Now().UTC(), Bytes: m.Files[rootFSFile].Bytes,
		HasKernel: m.HasKernel(), Language: fmt.Sprintf("%.64s", m.Kernel.Language),
	}
}

// Name gives tags to an image that Build has made.
func (o *Owned) Name(ctx context.Context, image Image, build string, tags []string) error {
	m, err := o.store.manifestByID(image.ID)
	if err != nil {
		return err
	}
	entry := entryOf(m)
	entry.Build = build
	if err = o.edit(ctx, m.Owner, func(c *catalog) error { return c.tag(entry, tags) }); err == nil && o.shelf.Bucket != nil {
		err = o.store.upload(ctx, o.shelf.Bucket, image) // in case another node was just deleting an equal one
	}
	return err
}

// Tag gives more tags to NAME or NAME:TAG.
func (o *Owned) Tag(ctx context.Context, tenant, reference string, tags []string) (entry Entry, err error) {
	err = o.edit(ctx, tenant, func(c *catalog) (err error) {
		if entry, err = c.lookUp(reference); err != nil {
			return err
		}
		return c.tag(entry, tags)
	})
	return entry, err
}

func (c *catalog) tag(entry Entry, tags []string) error {
	c.Named = slices.DeleteFunc(c.Named, func(e Entry) bool { return e.Name == entry.Name && slices.Contains(tags, e.Tag) })
	for _, entry.Tag = range tags {
		entry.Time = time.Now().UTC()
		c.Named = append(c.Named, entry)
	}
	if len(c.Named) > MaxTags {
		return refusal.New(ErrTooMany, "the limit of %d images and tags is reached; delete one first", MaxTags)
	}
	return nil
}

// Remove takes some tags from a name, or all if none is given. Sessions keep their image.
func (o *Owned) Remove(ctx context.Context, tenant, name string, tags ...string) error {
	wasFound := false // even if only at an earlier try
	return o.edit(ctx, tenant, func(c *catalog) error {
		count := len(c.Named)
		c.Named = slices.DeleteFunc(c.Named, func(e Entry) bool { return e.Name == name && (len(tags) == 0 || slices.Contains(tags, e.Tag)) })
		if wasFound = wasFound || len(c.Named) < count; !wasFound {
			return refusal.New(ErrNotFound, "the tenant has no image named %.200q", strings.TrimSuffix(name+":"+strings.Join(tags, ","), ":"))
		}
		return nil
	})
}
