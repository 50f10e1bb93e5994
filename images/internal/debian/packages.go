package debian

import (
	"errors"
	"io/fs"
	"strings"
)

// InstalledVersions maps each package installed in root to its exact version.
func InstalledVersions(root fs.FS) (map[string]string, error) {
	status, err := fs.ReadFile(root, "var/lib/dpkg/status")
	if err != nil {
		return nil, err
	}
	versions := map[string]string{}
	for stanza := range strings.SplitSeq(string(status), "\n\n") {
		fields := map[string]string{}
		for line := range strings.Lines(stanza) {
			if name, value, ok := strings.Cut(line, ":"); ok {
				fields[name] = strings.TrimSpace(value)
			}
		}
		if strings.HasSuffix(fields["Status"], " installed") {
			versions[fields["Package"]] = fields["Version"]
		}
	}
	if len(versions) == 0 {
		return nil, errors.New("dpkg's status file lists no installed package")
	}
	return versions, nil
}
