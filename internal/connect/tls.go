package connect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"

	"github.com/redis/go-redis/v9"
)

// maxPEMBytes is many times the size of a system's whole bundle of authorities.
const maxPEMBytes = 4 << 20

// withTLSFlags adds the --tls flags to a URL's configuration; any of them turns
// TLS on.
func (c *Config) withTLSFlags(config *tls.Config) (*tls.Config, error) {
	if config == nil {
		if c.CA == "" && c.Cert == "" {
			return nil, nil
		}
		config = &tls.Config{}
	}
	config.ServerName = "" // so each host is checked under its own name
	if c.CA != "" {
		pem, err := readSmallFile(c.CA, maxPEMBytes)
		if err != nil {
			return nil, invalidf("--tls-ca %s: %v", c.CA, err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, invalidf("--tls-ca: %s holds no PEM certificate", c.CA)
		}
	}
	if c.Cert != "" {
		pair, err := c.keyPair()
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (c *Config) keyPair() (none tls.Certificate, _ error) {
	cert, err := readSmallFile(c.Cert, maxPEMBytes)
	if err != nil {
		return none, invalidf("--tls-cert %s: %v", c.Cert, err)
	}
	key, err := readSmallFile(c.Key, maxPEMBytes)
	if err != nil {
		return none, invalidf("--tls-key %s: %v", c.Key, err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return none, invalidf("--tls-cert and --tls-key: %v", err)
	}
	return pair, nil
}

// announcedDialer is for the servers that a cluster or a Sentinel names. A certificate may be for that name, or for
// the host in the address that the user gave: a managed cluster announces IP addresses under one certificate. Without
// TLS it is nil, which leaves go-redis its own.
func announcedDialer(config *tls.Config, given string) func(ctx context.Context, network, addr string) (net.Conn, error) {
	if config == nil {
		return nil
	}
	asGiven := config.Clone()
	asGiven.ServerName, _, _ = net.SplitHostPort(given) // a socket's path has no host
	dialAsAnnounced := redis.NewDialer(&redis.Options{TLSConfig: config})
	dialAsGiven := redis.NewDialer(&redis.Options{TLSConfig: asGiven})
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dialAsAnnounced(ctx, network, addr)
		if _, otherName := errors.AsType[x509.HostnameError](err); otherName {
			return dialAsGiven(ctx, network, addr)
		}
		return conn, err
	}
}
