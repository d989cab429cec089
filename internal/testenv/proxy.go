package testenv

import (
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Proxy is a loopback TCP proxy that injects faults between clients and one server. It reads RESP,
// so it cannot carry TLS. Its methods are safe for concurrent use.
type Proxy struct {
	t            T
	addr, target string
	goroutines   sync.WaitGroup

	listenMu sync.Mutex   // guards listener and closed; taken before mu
	listener net.Listener // nil while refusing
	closed   bool

	mu    sync.Mutex // guards rules and links
	rules []*Rule
	links map[*link]struct{}
}

// NewProxy starts a proxy in front of the TCP address target.
func NewProxy(t T, target string) *Proxy {
	t.Helper()
	p := &Proxy{t: t, addr: UnusedAddr(t), target: target, links: map[*link]struct{}{}}
	p.updateListener()
	t.Cleanup(p.close)
	return p
}

// Addr is the address for clients to connect to.
func (p *Proxy) Addr() string { return p.addr }

// Client returns a new client of the proxy with go-redis's default options, closed on cleanup.
func (p *Proxy) Client() *redis.Client {
	return closing(p.t, redis.NewClient(&redis.Options{Addr: p.addr}))
}

// Conns is the number of open connections.
func (p *Proxy) Conns() int { return len(p.openLinks(false)) }

// Subscribers is the number of open connections that have sent a SUBSCRIBE of any kind.
func (p *Proxy) Subscribers() int { return len(p.openLinks(true)) }

// Cut closes every open connection and discards what was held back on it. Clients may reconnect.
func (p *Proxy) Cut() { cutAll(p.openLinks(false)) }

// CutSubscribers is Cut for the connections that have sent a SUBSCRIBE.
func (p *Proxy) CutSubscribers() { cutAll(p.openLinks(true)) }

// Heal lifts every rule but the recordings.
func (p *Proxy) Heal() { p.lift(func(r *Rule) bool { return r.effect != record }) }

func cutAll(links []*link) {
	for _, l := range links {
		l.cut()
	}
}

func (p *Proxy) openLinks(subscribersOnly bool) []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	var links []*link
	for l := range p.links {
		if !subscribersOnly || l.subscriber.Load() {
			links = append(links, l)
		}
	}
	return links
}

func (p *Proxy) add(r *Rule) *Rule {
	r.proxy, r.lifted = p, make(chan struct{})
	p.mu.Lock()
	p.rules = append(p.rules, r)
	p.mu.Unlock()
	p.updateListener()
	return r
}

func (p *Proxy) lift(chosen func(*Rule) bool) {
	p.mu.Lock()
	p.rules = slices.DeleteFunc(p.rules, func(r *Rule) bool {
		if chosen(r) {
			close(r.lifted)
		}
		return chosen(r)
	})
	p.mu.Unlock()
	p.updateListener()
}

// catch returns the oldest rule with that effect which applies to the request, or nil.
// Every recording sees the request, not just the oldest.
func (p *Proxy) catch(e effect, request []string, subscriber bool) *Rule {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.rules {
		if r.effect == e && r.catches(request, subscriber) && e != record {
			return r
		}
	}
	return nil
}

func (p *Proxy) latency() (total time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.rules {
		total += r.latency
	}
	return total
}

// updateListener opens or closes the port, as the rules now demand.
func (p *Proxy) updateListener() {
	p.listenMu.Lock()
	defer p.listenMu.Unlock()
	p.mu.Lock()
	refusing := p.closed || slices.ContainsFunc(p.rules, func(r *Rule) bool { return r.effect == refuse })
	p.mu.Unlock()

	switch {
	case refusing && p.listener != nil:
		p.listener.Close()
		p.listener = nil
		awaitRefusal(p.t, p.addr)
	case !refusing && p.listener == nil:
		Eventually(p.t, "the proxy's port to be free", func() bool {
			p.listener, _ = net.Listen("tcp", p.addr)
			return p.listener != nil
		})
		listener := p.listener
		p.goroutines.Go(func() { p.accept(listener) })
	}
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", p.target)
		if err != nil {
			client.Close()
			continue
		}
		l := &link{proxy: p, client: client, server: server, done: make(chan struct{})}
		p.listenMu.Lock()
		if p.listener == listener {
			l.start()
		} else {
			l.cut() // it would escape a Cut that followed Refuse
		}
		p.listenMu.Unlock()
	}
}

func (p *Proxy) close() {
	p.listenMu.Lock()
	p.closed = true
	p.listenMu.Unlock()
	p.updateListener()
	p.Cut()
	p.goroutines.Wait()
}
