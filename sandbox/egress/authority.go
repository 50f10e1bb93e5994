package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"
)

// AuthorityFile holds the certificate and its key.
const AuthorityFile = "authority-v1.pem"

// An Authority signs the certificates that sandboxes see for hosts whose
// requests the proxy reads. One serves all sessions; its key stays on the host.
type Authority struct{ pair tls.Certificate }

// OpenAuthority loads the authority kept in dir, and makes it the first time.
func OpenAuthority(dir string) (*Authority, error) {
	path := filepath.Join(dir, AuthorityFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createAuthority(path); err != nil {
			return nil, fmt.Errorf("make the certificate authority: %w", err)
		}
	}
	pair, err := tls.LoadX509KeyPair(path, path)
	if err != nil {
		return nil, fmt.Errorf("read %s (remove it to get a new authority): %w", path, err)
	}
	return &Authority{pair: pair}, nil
}

func createAuthority(path string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Cellblock sandbox authority " + rand.Text()[:8]},
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(20, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	secret, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certificateErr, keyErr, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "draft")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	if err := errors.Join(pem.Encode(draft, &pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.Encode(draft, &pem.Block{Type: "PRIVATE KEY", Bytes: secret}), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	// Unlike a rename, a link lets the first of two makers win.
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// PEM is the authority's certificate, without its key.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.pair.Leaf.Raw})
}

func (a *Authority) issue(host string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Cellblock"}}, DNSNames: []string{host},
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(0, 0, 7),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(host); address != nil {
		template.DNSNames, template.IPAddresses = []string{addressName(host)}, []net.IP{address}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, a.pair.Leaf, key.Public(), a.pair.PrivateKey)
	return &tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}, err
}
