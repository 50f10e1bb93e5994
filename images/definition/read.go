package definition

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/configfile"
	"github.com/cellblock/cellblock/internal/textfile"
)

const maxFileBytes = 4 << 20

// commonStems say nothing about an environment, so its folder names the image.
var commonStems = []string{"cellblock", "environment", "env", "image", "requirements"}

// ReadFile reads a definition from the host.
func ReadFile(file string) (Definition, error) {
	absolute, err := filepath.Abs(file)
	if err != nil {
		return Definition{}, err
	}
	return Read(os.DirFS("/"), absolute[1:])
}

// Read reads the definition at name in source. Its ending says what kind of file it is.
func Read(source fs.FS, name string) (Definition, error) {
	r := reader{Definition: Definition{Source: source}}
	if err := r.read(name); err != nil {
		return Definition{}, fmt.Errorf("%s: %w", path.Base(name), err)
	}
	return r.Definition, nil
}

// A reader fills a Definition.
type reader struct {
	Definition
	including []string // the requirements files that are being read
	includes  int
}

func (r *reader) read(name string) error {
	ending := strings.ToLower(path.Ext(name))
	if !slices.Contains([]string{".toml", ".yaml", ".yml", ".txt", ".in"}, ending) {
		return errors.New("a definition's name ends in .toml, .yaml, .yml, or for pip's requirements in .txt or .in; a Dockerfile's begins or ends with Dockerfile")
	}
	text, err := r.readText(name)
	if err != nil {
		return err
	}
	if strings.TrimSpace(text) == "" {
		return errors.New("it is empty")
	}
	dir := path.Dir(name)
	switch ending {
	case ".toml":
		err = r.readTOML(text, dir)
	case ".yaml", ".yml":
		err = r.readYAML(text, dir)
	default:
		r.including = []string{name}
		if err = r.readRequirements(text, dir, &r.Pip); err == nil && len(r.Pip) == 0 {
			err = errors.New("it lists no package")
		}
	}
	if err != nil {
		return configfile.WithHint(err, text)
	}

	stem := NameFrom(strings.TrimSuffix(path.Base(name), path.Ext(name)))
	if slices.Contains(commonStems, stem) {
		stem = cmp.Or(NameFrom(path.Base(dir)), stem)
	}
	r.Name = cmp.Or(r.Name, stem)
	if len(r.Conda) > 0 {
		r.Base = cmp.Or(r.Base, Debian) // conda's Python would only hide the default image's
	}
	r.Base = cmp.Or(r.Base, defaultPython)
	return r.validateContent()
}

// readText gives a file with plain line ends. Bytes that are not UTF-8 are left to each
// format's reader, which knows what is a comment.
func (r *reader) readText(name string) (string, error) {
	info, err := fs.Stat(r.Source, name)
	if err != nil {
		return "", describeMissing(name, err)
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return "", fmt.Errorf("/%s is not a regular file of at most %d MiB", name, maxFileBytes>>20)
	}
	data, err := fs.ReadFile(r.Source, name)
	if data = textfile.Decode(data); err == nil && bytes.IndexByte(data, 0) >= 0 {
		err = errors.New("it is not text; save it as UTF-8")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), err
}

// locate gives the name in Source of a path that a file in dir mentions.
func locate(dir, mentioned string) string {
	if !path.IsAbs(mentioned) {
		mentioned = path.Join("/", dir, mentioned)
	}
	return cmp.Or(path.Clean(mentioned)[1:], ".")
}

func (r *reader) addFile(from, to string) error {
	if _, err := fs.Stat(r.Source, from); err != nil {
		return describeMissing(from, err)
	}
	r.Files = append(r.Files, File{From: from, To: to})
	return nil
}

func describeMissing(name string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("/%s: %w", name, cause.Err)
	}
	return err
}
