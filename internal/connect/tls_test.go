package connect

import (
	"crypto/x509"
	"errors"
	"net"
	"runtime"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestAnnouncedServerNeedsACertificateForItsOwnNameOrTheGivenOne(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs a second loopback address")
	}
	// The certificate is for localhost and 127.0.0.1.
	server, _ := testenv.NewTLSServer(t, "--bind", "127.0.0.1", "127.0.0.2")
	_, port, _ := net.SplitHostPort(server.Addr())
	for _, c := range []struct {
		announced, given string
		accepted         bool
	}{
		{"127.0.0.1", "other.invalid:1", true},
		{"127.0.0.2", "localhost:1", true},
		{"127.0.0.2", "other.invalid:1", false},
		{"127.0.0.2", "/a/socket", false},
	} {
		conn, err := announcedDialer(server.Options().TLSConfig, c.given)(t.Context(), "tcp", net.JoinHostPort(c.announced, port))
		if err == nil {
			conn.Close()
		}
		if _, wrongName := errors.AsType[x509.HostnameError](err); (err == nil) != c.accepted || wrongName == c.accepted {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
