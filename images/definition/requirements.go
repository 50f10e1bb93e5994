package definition

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cellblock/cellblock/internal/configfile"
)

const maxIncludes = 200

var (
	commentPattern = regexp.MustCompile(`(^|\s)#.*`)
	// pathOption matches the options that can name a file of the host.
	pathOption = regexp.MustCompile(`^(?:-([rcef]) ?|--(?:(r)equirement|(c)onstraint|(e)ditable|(f)ind-links)[ =])(.+)$`)
	// localPackage splits "name @ file:path[extras] ; marker", most of which is optional.
	localPackage = regexp.MustCompile(`^([\w.-]+(?:\[.*?\])? ?@ ?)?(file:(?://)?)?(.+?)(\[[^/]*\])?( ?;.*| --.*)?$`)
	archiveName  = regexp.MustCompile(`(?i)\.(whl|zip|tar\.gz|tgz|tar\.bz2)$`)
	remotePath   = regexp.MustCompile(`^[a-z][a-z0-9+]+://`)
)

// readRequirements adds the lines of a requirements file in dir to into.
func (r *reader) readRequirements(text, dir string, into *[]string) error {
	var joined string
	for number, line := range strings.Split(text+"\n", "\n") {
		start, continues := strings.CutSuffix(strings.TrimRight(commentPattern.ReplaceAllString(line, ""), " \t"), `\`)
		if !utf8.ValidString(start) {
			return &configfile.Fault{Line: number + 1, Message: configfile.NotUTF8Message}
		}
		if joined += start; continues {
			continue
		}
		if err := r.readRequirement(joined, dir, into); err != nil {
			return fmt.Errorf("line %d: %w", number+1, err)
		}
		joined = ""
	}
	return nil
}

// readRequirement leaves a line to pip, unless it names a file, which pip could not see.
func (r *reader) readRequirement(line, dir string, into *[]string) (err error) {
	line = strings.Join(strings.Fields(commentPattern.ReplaceAllString(line, "")), " ")
	if match := pathOption.FindStringSubmatch(line); match != nil {
		value := strings.Trim(match[6], `"'`)
		local, isRemote := strings.TrimPrefix(value, "file://"), isURL(value)
		switch option := strings.Join(match[1:6], ""); {
		case option == "e": // an image can't follow later edits
			line, err = r.lendPackage(value, dir, !isRemote)
		case isRemote:
		case option == "r":
			return r.include(locate(dir, local), into)
		case option == "c":
			return r.include(locate(dir, local), &r.Constraints)
		default:
			local, err = r.lend(locate(dir, local))
			line = "--find-links " + local
		}
	} else if line != "" && line[0] != '-' {
		line, err = r.lendPackage(line, dir, false)
	}
	if line != "" {
		*into = append(*into, line)
	}
	return err
}

func isURL(text string) bool {
	return remotePath.MatchString(text) && !strings.HasPrefix(text, "file:")
}

func (r *reader) include(name string, into *[]string) error {
	if slices.Contains(r.including, name) {
		return fmt.Errorf("%s includes itself", path.Base(name))
	}
	if r.includes++; r.includes > maxIncludes {
		return errors.New("there are too many included files")
	}
	text, err := r.readText(name)
	if err != nil {
		return err
	}
	r.including = append(r.including, name)
	defer func() { r.including = r.including[:len(r.including)-1] }()
	if err := r.readRequirements(text, path.Dir(name), into); err != nil {
		return fmt.Errorf("%s: %w", path.Base(name), err)
	}
	return nil
}

// lendPackage points a requirement that is a wheel, archive or project folder at its copy.
func (r *reader) lendPackage(line, dir string, isPath bool) (string, error) {
	match := localPackage.FindStringSubmatch(line)
	if match == nil {
		return "", errors.New("an option lacks its value")
	}
	named, location := match[1], match[3]
	isPath = isPath || match[2] != "" || location[0] == '.' || strings.Contains(location, "/") || archiveName.MatchString(location)
	if !isPath || isURL(location) {
		return line, nil
	}
	lent, err := r.lend(locate(dir, location))
	if named != "" {
		lent = "file://" + lent
	}
	return named + lent + match[4] + match[5], err
}

// lend returns the path at which a build sees a file or folder.
func (r *reader) lend(name string) (string, error) {
	base := "folder" // whose own name must not change the cache key
	if archiveName.MatchString(name) || strings.HasSuffix(name, ".html") {
		base = strings.ReplaceAll(path.Base(name), " ", "_")
	}
	to := fmt.Sprintf("%s/files/%d/%s", BuildDir, len(r.Files), base)
	return to, r.addFile(name, to)
}
