package settings

import (
	"cmp"
	"fmt"
	"math"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

// A tenantTable is a [tenants.NAME] table of the config file. A key that is left
// out comes from [tenants.default], and zero means no limit.
type tenantTable struct {
	Sessions    *int         `toml:"sessions"`
	Memory      *policy.Size `toml:"memory"`
	Storage     *policy.Size `toml:"storage"`
	RequestRate *float64     `toml:"request_rate"`
	Profiles    *[]string    `toml:"profiles"`
}

func inherited[T any](own, fallback *T) T { return *cmp.Or(own, fallback, new(T)) }

func (s *Settings) Quota(tenant string) kernels.Quota {
	own, rest := s.Tenants[tenant], s.Tenants[tenants.Default]
	return kernels.Quota{
		Sessions: inherited(own.Sessions, rest.Sessions), Profiles: inherited(own.Profiles, rest.Profiles),
		MemoryBytes: int64(inherited(own.Memory, rest.Memory)), StorageBytes: int64(inherited(own.Storage, rest.Storage)),
	}
}

func (s *Settings) RequestRate(tenant string) float64 {
	return inherited(s.Tenants[tenant].RequestRate, s.Tenants[tenants.Default].RequestRate)
}

func (s *Settings) checkTenants() error {
	profiles, err := s.AllProfiles()
	if err != nil {
		return err
	}
	for name := range s.Tenants {
		quota, rate := s.Quota(name), s.RequestRate(name)
		switch plain, err := tenants.ParseName("tenant", name); {
		case err != nil:
			return fmt.Errorf("[tenants]: %w", err)
		case plain != name: // it would match no token, and so limit no one
			return fmt.Errorf("[tenants.%s]: write the name as %q", name, plain)
		case quota.Sessions < 0 || quota.MemoryBytes < 0 || quota.StorageBytes < 0 || rate < 0 || math.IsNaN(rate):
			return fmt.Errorf("[tenants.%s]: a quota is more than zero, or 0 for no limit", name)
		}
		for _, profile := range quota.Profiles {
			if _, exists := profiles[profile]; !exists {
				return fmt.Errorf("[tenants.%s]: there is no profile named %q", name, profile)
			}
		}
	}
	return nil
}
