package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"strconv"
	"time"
)

// TLSFiles are the paths of the PEM files that a client of a TLS server needs.
type TLSFiles struct{ CA, Cert, Key string }

// NewTLSServer starts a server that speaks only TLS, under a CA of its own, as 127.0.0.1 and
// localhost. It requires the client certificate, which its Options and Client carry, unless args
// has "--tls-auth-clients", "no".
func NewTLSServer(t T, args ...string) (*Server, TLSFiles) {
	t.Helper()
	s := prepareServer(t)
	ca := s.issue("ca", nil)
	s.issue("server", &ca)
	s.options.TLSConfig = &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{s.issue("client", &ca)}}
	s.options.TLSConfig.RootCAs.AddCert(ca.Leaf)
	files := TLSFiles{CA: s.path("ca.crt"), Cert: s.path("client.crt"), Key: s.path("client.key")}
	return s.launch("", append([]string{
		"--port", "0", "--tls-port", strconv.Itoa(s.port), "--tls-ca-cert-file", files.CA,
		"--tls-cert-file", s.path("server.crt"), "--tls-key-file", s.path("server.key"),
	}, args...)), files
}

// issue writes name.crt and name.key, signed by ca. With no ca, it makes one.
func (s *Server) issue(name string, ca *tls.Certificate) tls.Certificate {
	s.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(s.t, "generating a key", err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.ParseIP(loopback)},
		BasicConstraintsValid: true,
	}
	if ca == nil {
		template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	must(s.t, "signing a certificate", err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(s.t, "encoding a key", err)

	certFile, keyFile := s.path(name+".crt"), s.path(name+".key")
	for file, block := range map[string]*pem.Block{
		certFile: {Type: "CERTIFICATE", Bytes: certDER},
		keyFile:  {Type: "PRIVATE KEY", Bytes: keyDER},
	} {
		must(s.t, "writing "+file, os.WriteFile(file, pem.EncodeToMemory(block), 0o600))
	}
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	must(s.t, "loading a certificate", err)
	return cert
}
