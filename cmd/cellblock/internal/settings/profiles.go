package settings

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/cellblock/cellblock/kernels"
)

// A profileTable is a [profiles.NAME] table of the config file.
type profileTable struct {
	kernels.Profile
	// Extends names the shipped profile that gives the keys left out.
	Extends string `toml:"extends"`
}

var dataSetName = regexp.MustCompile(`^\w[\w.-]*$`)

// inheritProfiles reads each table again, over its base, since only that tells a
// key that is zero from one that is left out.
func (s *Settings) inheritProfiles(text []byte) error {
	var file struct {
		Profiles map[string]map[string]any `toml:"profiles"`
	}
	if err := toml.Unmarshal(text, &file); err != nil {
		return err
	}
	for name, keys := range file.Profiles {
		shipped := kernels.ShippedProfiles()
		if _, isShipped := shipped[name]; !isShipped {
			shipped[name] = shipped["default"]
		}
		base, exists := shipped[cmp.Or(s.Profiles[name].Extends, name)]
		if !exists {
			return fmt.Errorf("the profile %q can extend default or strict, not %q", name, s.Profiles[name].Extends)
		}
		table := profileTable{Profile: base}
		own, err := toml.Marshal(keys)
		if err == nil {
			err = toml.Unmarshal(own, &table)
		}
		if err != nil {
			return fmt.Errorf("the profile %q: %w", name, err)
		}
		s.Profiles[name] = table
	}
	return nil
}

// AllProfiles are the shipped and configured ones, with the top-level settings
// applied to the default one.
func (s *Settings) AllProfiles() (map[string]kernels.Profile, error) {
	profiles := kernels.ShippedProfiles()
	for name, table := range s.Profiles {
		profiles[name] = table.Profile
	}
	chosen, exists := profiles[s.Profile]
	if !exists {
		return nil, fmt.Errorf("there is no profile named %q; there is %s", s.Profile, strings.Join(slices.Sorted(maps.Keys(profiles)), ", "))
	}
	chosen.Limits, chosen.Platform = chosen.Override(s.Limits), cmp.Or(s.Platform, chosen.Platform)
	chosen.Allow, chosen.Private = slices.Concat(chosen.Allow, s.Allow), slices.Concat(chosen.Private, s.AllowPrivate)
	chosen.Registries = slices.Concat(chosen.Registries, s.AllowRegistry)
	profiles[s.Profile] = chosen
	for name, profile := range profiles {
		if err := profile.Check(); err != nil {
			return nil, fmt.Errorf("the profile %q: %w", name, err)
		}
		for _, dataSet := range profile.DataSets {
			if s.DataSets[dataSet] == "" {
				return nil, fmt.Errorf("the profile %q offers the data set %q, which is not under [data_sets]", name, dataSet)
			}
		}
	}
	return profiles, nil
}

// DataSetFolders gives each data set's folder as an absolute path.
func (s *Settings) DataSetFolders() (map[string]string, error) {
	folders := map[string]string{}
	for name, folder := range s.DataSets {
		folder, err := filepath.Abs(ExpandHome(folder))
		if info, statErr := os.Stat(folder); err != nil || statErr != nil || !info.IsDir() {
			return nil, fmt.Errorf("the data set %q: %s is not a folder", name, folder)
		}
		if !dataSetName.MatchString(name) {
			return nil, fmt.Errorf("the name of the data set %q can have only letters, digits, '_', '.' and '-'", name)
		}
		folders[name] = folder
	}
	return folders, nil
}
