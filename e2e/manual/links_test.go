// Package manual checks that the README and the pages under docs lead where they say.
package manual

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

var (
	checkout   = os.DirFS(root)
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// GitHub makes an anchor of a heading's letters, digits, hyphens and underscores, with hyphens for spaces.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range append(pages(t), "README.md", "CHANGELOG.md") {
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
	for _, page := range pages(t) {
		if page != index && !slices.Contains(listed, page) {
			t.Errorf("%s leaves out %s", index, page)
		}
	}
}

func TestPagesThatTheCodeNamesExist(t *testing.T) {
	out, err := exec.Command("git", "-C", root, "grep", "-IoE", `docs/[a-z/-]+\.md`).Output()
	if err != nil {
		t.Fatalf("searching the checkout: %v", err)
	}
	for line := range strings.Lines(string(out)) {
		file, page, _ := strings.Cut(strings.TrimSpace(line), ":")
		if _, err := fs.Stat(checkout, page); err != nil {
			t.Errorf("%s names %s, which is not there", file, page)
		}
	}
}

func pages(t *testing.T) []string {
	t.Helper()
	var found []string
	err := fs.WalkDir(checkout, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			found = append(found, name)
		}
		return err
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
	text, err := fs.ReadFile(checkout, page)
	if err != nil {
		t.Fatal(err)
	}
	return fencedCode.ReplaceAllString(string(text), "")
}
