package stages

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/images/rootfs"
)

// maxMatches bounds the search for a pattern, which links to folders could make endless.
const maxMatches = 100_000

// An item is one thing that a COPY or an ADD takes.
type item struct {
	tree *rootfs.Tree
	name string
	// key stands for its content. Without one that is hashed.
	key string
	// keepsOwners is false for the context, whose owners are accounts of another machine.
	keepsOwners bool
}

func (b *Build) copy(ctx context.Context, step dockerfile.Step, s *Stage) error {
	words, err := b.expand(s, step.Words...)
	if err != nil {
		return err
	}
	sources, destination := words[:len(words)-1], words[len(words)-1]
	flags, err := b.expand(s, step.Flags["from"], step.Flags["chown"], step.Flags["chmod"], step.Flags["checksum"])
	if err != nil {
		return err
	}
	from, chown, chmod, checksum := flags[0], flags[1], flags[2], flags[3]
	if step.IsUsers {
		chown = cmp.Or(chown, s.User)
	}
	parents := rootfs.Attributes{Mode: 0o755}
	if chown != "" {
		owner, err := b.account(s, chown)
		if err != nil {
			return err
		}
		parents.UID, parents.GID = owner.uid, owner.gid
	}
	mode, err := strconv.ParseUint(chmod, 8, 12)
	if chmod != "" && err != nil {
		return fmt.Errorf("--chmod takes an octal number such as 755, not %.40q", chmod)
	}
	items, err := b.documents(step, s)
	if err != nil {
		return err
	}
	found, err := b.find(ctx, step, s, from, checksum, sources)
	if items = append(items, found...); err != nil {
		return err
	}
	to := s.absolute(destination)
	info, err := fs.Stat(s.Tree, to)
	isInto := strings.HasSuffix(destination, "/") || path.Base(destination) == "." || (err == nil && info.IsDir())
	if len(items) > 1 && !isInto {
		return errors.New("with several sources, the destination must be a folder and end with /")
	}
	s.IsChanged = true
	for _, it := range items {
		place := to
		if info, err := fs.Stat(it.tree, it.name); err == nil && !info.IsDir() && isInto {
			place = path.Join(to, path.Base(it.name))
		}
		if it.key == "" {
			content := sha256.New()
			if err := it.tree.Hash(ctx, content, it.name); err != nil {
				return err
			}
			it.key = fmt.Sprintf("%x", content.Sum(nil))
		}
		s.advance(dockerfile.Copy, it.key, it.name, place, chown != "", parents, chmod)
		graft := rootfs.Graft{From: it.tree, To: s.Tree, Parents: parents, Adjust: func(a *rootfs.Attributes) {
			if chown != "" || !it.keepsOwners {
				a.UID, a.GID = parents.UID, parents.GID
			}
			if chmod != "" {
				a.Mode = uint32(mode)
			}
		}}
		if err := checkPlace(place); err != nil {
			return err
		}
		if err := graft.Copy(ctx, it.name, place); err != nil {
			return err
		}
	}
	return nil
}

func (b *Build) documents(step dockerfile.Step, s *Stage) (items []item, err error) {
	lexer := shell.NewLex('\\')
	lexer.SkipProcessQuotes = true
	for _, document := range step.Documents {
		content := []string{document.Content}
		if document.Expands {
			if content, err = expandWith(lexer, s, content); err != nil {
				return nil, err
			}
		}
		it, err := b.singleFile(document.Name, strings.NewReader(content[0]))
		if err != nil {
			return nil, err
		}
		items = append(items, it)
	}
	return items, nil
}

// find gives what the sources name, with archives unpacked and URLs fetched for ADD.
func (b *Build) find(ctx context.Context, step dockerfile.Step, s *Stage, from, checksum string, sources []string) (items []item, err error) {
	var origin item
	where := "the context; check .dockerignore too"
	if from != "" {
		if b.File.Find(from) >= s.index {
			return nil, fmt.Errorf("the stage %s doesn't come before this one", from)
		}
		source, _, err := b.source(ctx, from, s.index)
		if err != nil {
			return nil, err
		}
		origin, where = item{tree: source.Tree, key: source.Key, keepsOwners: true}, from
	}
	for _, source := range sources {
		if isRemote(source) {
			if step.Kind != dockerfile.Add {
				return nil, errors.New("only ADD takes a URL")
			}
			it, err := b.download(ctx, source, checksum)
			if err != nil {
				return nil, err
			}
			items = append(items, it)
			continue
		}
		if clean := path.Clean(source); from == "" && (clean == ".." || strings.HasPrefix(clean, "../")) {
			return nil, fmt.Errorf("%.200s is outside the context", source)
		}
		if checksum != "" {
			return nil, errors.New("--checksum is for a URL")
		}
		if origin.tree == nil {
			if origin.tree, err = b.context(ctx, step.Context); err != nil {
				return nil, err
			}
		}
		if step.Matched != "" && !origin.tree.Has(source) {
			source = step.Matched
		}
		names, err := match(ctx, origin.tree, source)
		if err != nil {
			return nil, err
		}
		if len(names) == 0 && !hasWildcard(source) {
			return nil, fmt.Errorf("%.200q is not in %s", source, where)
		}
		for _, name := range names {
			it := origin
			if it.name = name; step.Kind == dockerfile.Add {
				if it, err = b.unpacked(ctx, it); err != nil {
					return nil, err
				}
			}
			items = append(items, it)
		}
	}
	if len(items)+len(step.Documents) == 0 {
		b.Say("  Nothing matches, so nothing is copied")
	}
	return items, nil
}

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// match gives the names that a pattern stands for. One that is a name as it stands is taken so.
func match(ctx context.Context, tree *rootfs.Tree, pattern string) ([]string, error) {
	if pattern = path.Clean("/" + pattern); tree.Has(pattern) {
		return []string{pattern}, context.Cause(ctx)
	}
	names, seen := []string{"/"}, 0
	for part := range strings.SplitSeq(pattern[1:], "/") {
		var next []string
		for _, dir := range names {
			entries, _ := fs.ReadDir(tree, dir) // a file has none
			if seen += len(entries); seen > 10*maxMatches || len(next) > maxMatches {
				return nil, fmt.Errorf("%.200q matches too many files", pattern)
			}
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			for _, entry := range entries {
				if ctx.Err() != nil { // a pattern can be long
					return nil, context.Cause(ctx)
				}
				if matches, err := path.Match(part, entry.Name()); err != nil {
					return nil, fmt.Errorf("%.200q: %w", pattern, err)
				} else if matches {
					next = append(next, path.Join(dir, entry.Name()))
				}
			}
		}
		names = next
	}
	return names, nil
}

// context unpacks an archive into a tree, where no link or name of it can lead to the host.
func (b *Build) context(ctx context.Context, name string) (*rootfs.Tree, error) {
	if tree := b.contexts[name]; tree != nil {
		return tree, nil
	}
	packed, err := b.OpenContext(ctx, name)
	if err != nil {
		return nil, err
	}
	defer packed.Close()
	archive, err := decompress(ctx, packed)
	if err != nil {
		return nil, fmt.Errorf("the context: %w", err)
	}
	defer archive.Close()
	tree, err := b.newTree()
	if err != nil {
		return nil, err
	}
	if err := tree.Unpack(ctx, archive); err != nil {
		return nil, fmt.Errorf("the context: %w", err)
	}
	b.contexts[name] = tree
	return tree, nil
}
