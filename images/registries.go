package images

import "github.com/cellblock/cellblock/images/internal/oci"

// A Login is a user's name and password at a registry.
type Login = oci.Login

// RegistryHosts checks a profile's list of registries, and gives their hosts. The entry * has none.
func RegistryHosts(allowed []string) (hosts []string, err error) {
	for _, text := range allowed {
		rule, err := oci.ParseRule(text)
		if err != nil {
			return nil, err
		}
		if rule.Registry != "*" {
			hosts = append(hosts, rule.Registry)
		}
	}
	return hosts, nil
}

// RegistryOf gives the registry that an image's reference names, or "".
func RegistryOf(reference string) string { return oci.RegistryOf(reference) }
