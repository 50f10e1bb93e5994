package agent

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/images"
)

const maxMainPackages = 48

// The packages that a model is likeliest to reach for. After a colon is Debian's name, where that differs.
const (
	knownLibraries = `numpy pandas polars pyarrow duckdb scipy scikit-learn:sklearn statsmodels sympy torch tensorflow jax transformers
		xgboost lightgbm networkx matplotlib seaborn plotly altair pillow:pil opencv-python:opencv requests beautifulsoup4:bs4 lxml sqlalchemy
		openpyxl python-docx:docx pypdf pytest flask fastapi django streamlit gradio pip`
	knownPrograms = `r-base:r-base-core r-tidyverse:r-cran-tidyverse nodejs npm deno go:golang-go rust:rustc gcc make git curl jq ripgrep
		sqlite3 ffmpeg graphviz pandoc nginx postgresql redis-server`
)

// releasePattern finds MAJOR.MINOR in any package manager's version.
var releasePattern = regexp.MustCompile(`^(?:\d+[:!])?(\d+(?:\.\d+)?)`)

// MainPackages picks from an image's lock those that are well known, and then those that pip or npm
// installed, which were most likely asked for.
func MainPackages(lock images.Lock) []client.Package {
	packages := []client.Package{}
	add := func(name, version string) {
		if version == "" || len(packages) == maxMainPackages || slices.ContainsFunc(packages, func(p client.Package) bool { return p.Name == name }) {
			return
		}
		if release := releasePattern.FindStringSubmatch(version); release != nil {
			version = release[1]
		}
		packages = append(packages, client.Package{Name: name, Version: version})
	}
	add("python", cmp.Or(lock["conda"]["python"], lock["apt"]["python3"]))
	for entry := range strings.FieldsSeq(knownLibraries) {
		name, debian, _ := strings.Cut(entry, ":")
		if add(name, cmp.Or(lock["pip"][name], lock["conda"][name], lock["conda"][name+"-base"])); lock["conda"]["python"] == "" {
			add(name, lock["apt"]["python3-"+cmp.Or(debian, name)]) // conda's Python doesn't see these
		}
	}
	for entry := range strings.FieldsSeq(knownPrograms) {
		name, debian, _ := strings.Cut(entry, ":")
		add(name, cmp.Or(lock["conda"][name], lock["apt"][cmp.Or(debian, name)]))
	}
	for _, manager := range []string{"npm", "pip"} {
		for _, name := range slices.Sorted(maps.Keys(lock[manager])) {
			if !strings.Contains(name, ">") { // one that npm installed for another
				add(name, lock[manager][name])
			}
		}
	}
	return packages
}
