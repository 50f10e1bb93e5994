package guest

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cellblock/cellblock/sandbox/link"
)

// authorityMark parts an image's authorities from the gateway's.
const authorityMark = "\n# Cellblock's certificate authority\n"

// systemBundles are where Debian, Red Hat and Alpine keep their authorities.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"}

var trusting sync.Mutex

func serveTrust(stream net.Conn) {
	var authority string
	if respond(stream, link.Response{}, nil) && link.ReadJSON(stream, &authority) == nil {
		respond(stream, link.Response{}, trust(authority))
	}
}

func trust(authority string) error {
	trusting.Lock()
	defer trusting.Unlock()
	if old, _ := os.ReadFile(link.AuthorityPath); string(old) == authority {
		return nil
	}
	bundle := authorityMark + authority
	for _, path := range systemBundles {
		if content, err := os.ReadFile(path); err == nil {
			own, _, _ := strings.Cut(string(content), authorityMark)
			bundle = own + bundle
			// Only for programs that ignore the variables, so a failure is no obstacle.
			_ = replaceTrustFile(path, bundle)
			break
		}
	}
	if err := replaceTrustFile(link.BundlePath, bundle); err != nil {
		return err
	}
	return replaceTrustFile(link.AuthorityPath, authority)
}

func replaceTrustFile(path, content string) error {
	draft := path + ".new"
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(draft, []byte(content), 0o644)); err != nil {
		_ = os.Remove(draft)
		return err
	}
	return os.Rename(draft, path)
}
