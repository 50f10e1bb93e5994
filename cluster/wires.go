package cluster

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	certificateName = "node.cellblock"
	dialTimeout     = 3 * time.Second
)

// wires are the connections between nodes. Both ends show the one certificate
// that follows from the cluster's key.
type wires struct {
	tls       *tls.Config
	dialer    *tls.Dialer
	transport *http.Transport
}

func newWires(key string, lease time.Duration) (*wires, error) {
	seed := sha256.Sum256([]byte("cellblock cluster v1\x00" + key))
	secret := ed25519.NewKeyFromSeed(seed[:])
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{certificateName},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	raw, err := x509.CreateCertificate(nil, template, template, secret.Public(), secret)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(raw)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	w := &wires{tls: &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{raw}, PrivateKey: secret}}, MinVersion: tls.VersionTLS13,
		RootCAs: trusted, ServerName: certificateName, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}}
	// A connection into a partition fails in about a lease, whether it is quiet or not.
	w.dialer = &tls.Dialer{Config: w.tls, NetDialer: &net.Dialer{
		Timeout: dialTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: lease / 3, Interval: lease / 3, Count: 3},
		Control: func(_, _ string, conn syscall.RawConn) error {
			var optionErr error
			err := conn.Control(func(fd uintptr) {
				optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int((4 * lease).Milliseconds()))
			})
			return errors.Join(err, optionErr)
		},
	}}
	w.transport = &http.Transport{
		DialTLSContext: w.dial, DisableCompression: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute, ExpectContinueTimeout: time.Hour,
	}
	return w, nil
}

// dial fails with ErrNotHere, since nothing has been sent.
func (w *wires) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := w.dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotHere, err)
	}
	return conn, nil
}
