package images

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"
)

// startWait is longer than it takes from finding an image to a record that names it.
const startWait = 10 * time.Minute

func (o *Owned) hold(id string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.held[id]++
	return id
}

func (o *Owned) release(ids []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, id := range ids {
		if o.held[id]--; o.held[id] == 0 {
			delete(o.held, id)
		}
	}
}

// Sweep deletes the tenants' images that have no name and that nothing needs, and old cached steps. inUse
// gives the images of a tenant's sessions and publications on every node, or an error if it can't be sure.
func (o *Owned) Sweep(ctx context.Context, dataDir string, inUse func(tenant string) (map[string]bool, error)) (err error) {
	o.store.steps("", 0).Trim()
	here := map[string][]string{}
	o.mu.Lock()
	maps.DeleteFunc(o.given, func(_ string, at time.Time) bool { return time.Since(at) > startWait })
	for tenant, c := range o.seen {
		if len(c.Unnamed) > 0 {
			here[tenant] = nil
		}
	}
	o.mu.Unlock()
	entries, err := os.ReadDir(o.store.path(contentDir))
	for _, entry := range entries {
		if owner := o.store.ownerOf(entry.Name()); owner != "" {
			here[owner] = append(here[owner], entry.Name())
		}
	}
	for tenant, ids := range here {
		err = errors.Join(err, o.sweepTenant(ctx, tenant, ids, dataDir, inUse))
	}
	return err
}

func (o *Owned) sweepTenant(ctx context.Context, tenant string, here []string, dataDir string, inUse func(string) (map[string]bool, error)) error {
	// A build names its image before it lets go of it, so those held now must be noted before the names are read.
	o.mu.Lock()
	wasHeld := maps.Clone(o.held)
	o.mu.Unlock()
	c, err := o.read(ctx, tenant)
	if err != nil {
		return err
	}
	here = slices.DeleteFunc(here, func(id string) bool { return hasID(c.Named, id) || wasHeld[id] > 0 })
	if len(here)+len(c.Unnamed) == 0 {
		return nil
	}
	used, err := inUse(tenant)
	if err != nil {
		return err
	}
	usedHere, err := usedIn(dataDir, false) // a template goes when its image has gone
	if err != nil {
		return err
	}
	for _, id := range here {
		if !usedHere[id] && !used[id] {
			err = errors.Join(err, o.removeUnlessWanted(ctx, tenant, id))
		}
	}
	var gone []Entry
	isSpent := func(e Entry) bool { return !used[e.ID] && wasHeld[e.ID] == 0 && time.Since(e.Time) > startWait }
	if !slices.ContainsFunc(c.Unnamed, isSpent) {
		return err
	}
	if err := o.edit(ctx, tenant, func(c *catalog) error {
		gone = slices.DeleteFunc(slices.Clone(c.Unnamed), func(e Entry) bool { return !isSpent(e) })
		c.Unnamed = slices.DeleteFunc(c.Unnamed, isSpent)
		return nil
	}); err != nil {
		return err
	}
	for _, entry := range gone {
		if o.shelf.Bucket != nil {
			err = errors.Join(err, o.shelf.Bucket.Delete(ctx, contentKey+entry.ID))
		}
	}
	return err
}

// removeUnlessWanted looks again under the lock that a build's commit takes.
func (o *Owned) removeUnlessWanted(ctx context.Context, tenant, id string) error {
	lock, err := o.store.lockContent(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	o.mu.Lock()
	isWanted := o.held[id] > 0 || !o.given[id].IsZero()
	o.mu.Unlock()
	if isWanted {
		return nil
	}
	if c, err := o.read(ctx, tenant); err != nil || hasID(c.Named, id) {
		return err
	}
	// The manifest goes last, since it says whose the rest is.
	if err := os.RemoveAll(o.store.path(contentDir, id, rootFSFile)); err != nil {
		return err
	}
	return os.RemoveAll(o.store.path(contentDir, id))
}
