package testenv

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Proxy injects faults between clients and one server. It reads RESP, so it cannot carry TLS.
// Its methods are safe for concurrent use.
type Proxy struct {
	t          T
	addr       string
	virtual    bool // see NewVirtualProxy
	dialServer func() (net.Conn, error)
	goroutines sync.WaitGroup
	closing    chan struct{}
	tally      atomic.Pointer[Tally]

	listenMu sync.Mutex   // guards listener and closed; taken before mu
	listener net.Listener // nil while refusing
	closed   bool

	mu        sync.Mutex // guards the fields below
	rules     []*Rule
	links     map[*link]struct{}
	carried   int       // bytes of requests
	busyUntil time.Time // under Throttle
}

// NewProxy starts a proxy on a loopback port, in front of the TCP address target.
func NewProxy(t T, target string) *Proxy {
	t.Helper()
	p := newProxy(t, UnusedAddr(t), func() (net.Conn, error) { return net.Dial("tcp", target) })
	p.updateListener()
	return p
}

func newProxy(t T, addr string, dialServer func() (net.Conn, error)) *Proxy {
	p := &Proxy{t: t, addr: addr, dialServer: dialServer, closing: make(chan struct{}), links: map[*link]struct{}{}}
	t.Cleanup(p.close)
	return p
}

// Addr is the address for clients to connect to.
func (p *Proxy) Addr() string { return p.addr }

// Options returns what a client needs to reach the proxy.
func (p *Proxy) Options() *redis.Options {
	if p.virtual {
		return p.virtualOptions()
	}
	return &redis.Options{Addr: p.addr, Dialer: p.dial}
}

// dial notes the strikes of Refuse, which a closed port cannot.
func (p *Proxy) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		p.catch(refuse, nil, nil)
	}
	return conn, err
}

// Client returns a new client with those options, closed on cleanup.
func (p *Proxy) Client() *redis.Client { return closing(p.t, redis.NewClient(p.Options())) }

// Carried is how many bytes of requests the proxy has passed on.
func (p *Proxy) Carried() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.carried
}

// Conns is the number of open connections.
func (p *Proxy) Conns() int { return len(p.openLinks(false)) }

// Subscribers is the number of open connections that have sent a SUBSCRIBE of any kind.
func (p *Proxy) Subscribers() int { return len(p.openLinks(true)) }

// Cut closes every open connection and discards what was held back on it. Clients may reconnect.
// Like a rule it must strike, unless it follows Refuse, with which it is one fault.
func (p *Proxy) Cut() { p.cut(p.openLinks(false)) }

// CutSubscribers is Cut for the connections that have sent a SUBSCRIBE.
func (p *Proxy) CutSubscribers() { p.cut(p.openLinks(true)) }

// Heal lifts every rule that is a fault.
func (p *Proxy) Heal() { p.lift((*Rule).isFault) }

func (p *Proxy) cut(links []*link) {
	if refusal := p.refusal(); refusal != nil {
		refusal.strikes.Add(int64(len(links)))
	} else {
		p.expectStrikes().Add(int64(len(links)))
	}
	cutAll(links)
}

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
	r.strikes = new(atomic.Int64)
	if r.isFault() {
		r.strikes = p.expectStrikes()
	}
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
func (p *Proxy) catch(e effect, request []string, on *link) *Rule {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.rules {
		if r.effect == e && r.catches(request, on) && e != record {
			return r
		}
	}
	return nil
}

func (p *Proxy) latency(sent time.Time) (total time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.rules {
		if r.latency > 0 {
			r.strike()
			total += r.latencyAt(sent)
		}
	}
	return total
}

// carry counts a request, and returns when a throttled proxy will have got it through.
func (p *Proxy) carry(size int) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.carried += size
	for _, r := range p.rules {
		if r.bytesPerSecond > 0 {
			r.strike()
			wait := max(time.Until(p.busyUntil), 0) + time.Second*time.Duration(size)/time.Duration(r.bytesPerSecond)
			p.busyUntil = time.Now().Add(wait)
		}
	}
	return p.busyUntil
}

// refusing is called with listenMu held.
func (p *Proxy) refusing() bool { return p.closed || p.refusal() != nil }

// refusal returns the oldest Refuse that is in force, or nil.
func (p *Proxy) refusal() *Rule {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.rules {
		if r.effect == refuse {
			return r
		}
	}
	return nil
}

// updateListener opens or closes the port, as the rules now demand.
func (p *Proxy) updateListener() {
	p.listenMu.Lock()
	defer p.listenMu.Unlock()
	switch refusing := p.refusing(); {
	case p.virtual:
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
		server, err := p.dialServer()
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
	close(p.closing)
	p.listenMu.Unlock()
	p.updateListener()
	cutAll(p.openLinks(false))
	p.goroutines.Wait()
}
