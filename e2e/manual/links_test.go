// Package manual checks that the README and the pages under docs lead where they say.
package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	checkout   = os.DirFS("../..")
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	pageName   = regexp.MustCompile(`docs/[A-Za-z/-]+\.md`)
	notOurs    = regexp.MustCompile(`^(\..+|node_modules|__pycache__|shared)$`)
	// GitHub makes an anchor of a heading's letters, digits, hyphens and underscores, with hyphens for spaces.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range append(files(t, "docs", ".md"), "README.md", "CHANGELOG.md") {
		for _, target := range links(t, page) {
			file, anchor, _ := strings.Cut(target, "#")
			if _, err := fs.Stat(checkout, file); err != nil {
				t.Errorf("%s links to %s, which is not there", page, file)
			} else if anchor != "" && !slices.Contains(anchors(t, file), anchor) {
				t.Errorf("%s links to %s, which has no heading for #%s", page, file, anchor)
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	const index = "docs/README.md"
	listed := links(t, index)
	for _, page := range files(t, "docs", ".md") {
		if page != index && !slices.Contains(listed, page) {
			t.Errorf("%s leaves out %s", index, page)
		}
	}
}

func TestPagesThatTheCodeNamesExist(t *testing.T) {
	for _, file := range files(t, ".", ".go", ".py", ".sh", ".yaml") {
		for _, page := range pageName.FindAllString(read(t, file), -1) {
			if _, err := fs.Stat(checkout, page); err != nil {
				t.Errorf("%s names %s, which is not there", file, page)
			}
		}
	}
}

// files lists those beneath a folder that have one of the extensions, without tools and caches.
func files(t *testing.T, folder string, extensions ...string) []string {
	t.Helper()
	var found []string
	err := fs.WalkDir(checkout, folder, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && notOurs.MatchString(entry.Name()):
			return fs.SkipDir
		case slices.Contains(extensions, path.Ext(name)):
			found = append(found, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// links gives the targets of a page's relative links, as paths from the root.
func links(t *testing.T, page string) []string {
	t.Helper()
	var targets []string
	for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
		switch target := match[1]; {
		case strings.Contains(target, "://"):
		case strings.HasPrefix(target, "#"):
			targets = append(targets, page+target)
		default:
			targets = append(targets, path.Join(path.Dir(page), target))
		}
	}
	return targets
}

func anchors(t *testing.T, page string) []string {
	t.Helper()
	var found []string
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		found = append(found, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return found
}

func prose(t *testing.T, page string) string {
	t.Helper()
	return fencedCode.ReplaceAllString(read(t, page), "")
}

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := fs.ReadFile(checkout, file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
