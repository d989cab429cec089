package testenv

import (
	"context"
	"fmt"
	"net"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// NewVirtualProxy returns a proxy that uses no socket, and so works on testing/synctest's clock. Clients reach it
// through its Options, and port only tells it from others: its address is never dialled.
//
// That clock stands still while any goroutine waits for a mutex, and go-redis holds some while it connects. So
// connecting takes no time here, and no rule but Refuse applies to it.
func NewVirtualProxy(t T, port int, dialServer func() (net.Conn, error)) *Proxy {
	p := newProxy(t, fmt.Sprint("127.0.0.1:", port), dialServer) // go-redis would look up a host name
	p.virtual = true
	return p
}

func (p *Proxy) virtualOptions() *redis.Options {
	return &redis.Options{
		Addr: p.addr, Dialer: p.dialVirtual, DialerRetries: 1, PoolSize: 40,
		DisableIdentity: true, MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

func (p *Proxy) dialVirtual(_ context.Context, network, _ string) (net.Conn, error) {
	p.listenMu.Lock()
	defer p.listenMu.Unlock()
	if !p.refusing() {
		if server, err := p.dialServer(); err == nil {
			near, far := net.Pipe()
			(&link{proxy: p, client: far, server: server, done: make(chan struct{})}).start()
			return near, nil
		}
	}
	p.catch(refuse, nil, nil)
	return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
}

func (p *Proxy) exempts(request []string) bool {
	return p.virtual && Command("hello", "auth", "client")(request)
}
