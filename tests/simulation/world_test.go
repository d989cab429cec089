package simulation

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	debug.SetGCPercent(1000) // the server makes a new interpreter for each script call
	m.Run()
}

// A world is one server, or the servers of a quorum, on virtual time.
type world struct {
	*testing.T
	began   time.Time
	servers []*embedded.Server
	hosts   []*host
	// answered, if set before there are hosts, is called whenever a server may have run a command.
	answered func()
	// readTimeout is that of the hosts to come. Zero is go-redis's default.
	readTimeout time.Duration
	// changeOptions, if set, has the last word on their Redis clients.
	changeOptions func(*redis.Options)
	// fillsPools must be set if anybody may wait for a pool's connection, and the test must not be parallel. go-redis
	// keeps the timers of those waits in one sync.Pool, and a timer that gets into another world crashes the process.
	fillsPools atomic.Bool
}

// A host is a client with its own link to each server.
type host struct {
	*holdfast.Client
	rdb   *redis.Client  // over the first link
	link  *testenv.Proxy // the first
	links []*testenv.Proxy
	rdbs  []redis.UniversalClient // one for each link
	// newClient returns another like the first, which the caller closes.
	newClient func() *holdfast.Client
}

// simulate also fails if a goroutine outlives the clients.
func simulate(t *testing.T, servers int, test func(*world)) {
	w := new(world)
	defer func() {
		if w.fillsPools.Load() {
			runtime.GC() // twice empties a sync.Pool
			runtime.GC()
		}
	}()
	testenv.OnVirtualTime(t, func(t *testing.T) {
		w.T, w.began = t, time.Now()
		// The clock stops when the test returns, and what is being resent needs it to give up.
		t.Cleanup(func() { time.Sleep(time.Minute) })
		for range servers {
			server := embedded.New()
			t.Cleanup(server.Close)
			server.SeemStarted(time.Hour)
			w.servers = append(w.servers, server)
		}
		test(w)
	})
}

// onEachTopology runs test on one server and on a quorum.
func onEachTopology(t *testing.T, test func(*world)) {
	t.Run("server", func(t *testing.T) { simulate(t, 1, test) })
	t.Run("quorum", func(t *testing.T) { simulate(t, 3, test) })
}

func (w *world) isQuorum() bool { return len(w.servers) > 1 }

func (w *world) newHost(opts ...holdfast.ClientOption) *host {
	h := new(host)
	for i, server := range w.servers {
		link := testenv.NewVirtualProxy(w, 1+i, w.dialer(server))
		h.links = append(h.links, link)
		options := link.Options()
		options.ReadTimeout = w.readTimeout
		if w.changeOptions != nil {
			w.changeOptions(options)
		}
		rdb := redis.NewClient(options)
		w.Cleanup(func() { _ = rdb.Close() })
		h.rdbs = append(h.rdbs, rdb)
	}
	h.link, h.rdb = h.links[0], h.rdbs[0].(*redis.Client)
	h.newClient = func() *holdfast.Client { return w.newClientOn(h, opts...) }
	h.Client = h.newClient()
	w.Cleanup(func() { _ = h.Close() })
	w.hosts = append(w.hosts, h)
	return h
}

// newClientOn returns a client that uses the host's links. The caller closes it.
func (w *world) newClientOn(h *host, opts ...holdfast.ClientOption) *holdfast.Client {
	locks, err := holdfast.New(h.rdb, opts...)
	if w.isQuorum() {
		locks, err = holdfast.NewQuorum(h.rdbs, opts...)
	}
	w.must(err)
	return locks
}

func (w *world) dialer(server *embedded.Server) func() (net.Conn, error) {
	if w.answered == nil {
		return server.Dial
	}
	return func() (net.Conn, error) {
		conn, err := server.Dial()
		return tappedConn{conn, w.answered}, err
	}
}

// A tappedConn tells of each read.
type tappedConn struct {
	net.Conn
	tell func()
}

func (c tappedConn) Read(p []byte) (int, error) {
	defer c.tell()
	return c.Conn.Read(p)
}

// onEveryLink adds a rule to each of the host's links, and returns what lifts them.
func (h *host) onEveryLink(add func(*testenv.Proxy) *testenv.Rule) (lift func()) {
	var rules []*testenv.Rule
	for _, link := range h.links {
		rules = append(rules, add(link))
	}
	return func() {
		for _, rule := range rules {
			rule.Lift()
		}
	}
}

// now is the time since the world began.
func (w *world) now() time.Duration { return time.Since(w.began) }

// pass lets time go by, and everything that is due at its end happen.
func (*world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) hold(h *host, name string, opts ...holdfast.Option) *holdfast.Lease {
	w.Helper()
	lease, err := h.TryAcquire(w.Context(), name, opts...)
	w.must(err)
	synctest.Wait() // for the servers that a majority left behind
	return lease
}

// A call is something that runs in the background.
type call[T any] struct {
	done  chan struct{}
	value T
	err   error
	at    time.Duration // when it returned
}

func start[T any](w *world, run func() (T, error)) *call[T] {
	c := &call[T]{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.value, c.err = run()
		c.at = w.now()
	}()
	synctest.Wait()
	return c
}

func (w *world) acquire(h *host, name string, opts ...holdfast.Option) *call[*holdfast.Lease] {
	return start(w, func() (*holdfast.Lease, error) { return h.Acquire(w.Context(), name, opts...) })
}

func (c *call[T]) returned() bool {
	synctest.Wait()
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *call[T]) result(w *world) (T, error) {
	w.Helper()
	select {
	case <-c.done:
	case <-time.After(10 * time.Minute):
		w.Fatal("the call did not return")
	}
	return c.value, c.err
}

func (c *call[T]) succeeded(w *world) T {
	w.Helper()
	value, err := c.result(w)
	w.must(err)
	return value
}

func (w *world) wantFree(name string) {
	w.Helper()
	for i, server := range w.servers {
		if value, err := server.Get(name); err == nil {
			w.Errorf("server %d has %q at %q", i, value, name)
		}
	}
}

func (w *world) wantNow(want time.Duration) {
	w.Helper()
	if got := w.now(); got != want {
		w.Errorf("it happened at %s, want %s", got, want)
	}
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) wantError(err, target error, text string) {
	w.Helper()
	if !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		w.Fatalf("got error %v, want one that matches %q and mentions %q", err, target, text)
	}
}

// clientThrough returns another client of the host's first link, whose connections are wrapped.
func (h *host) clientThrough(w *world, wrap func(net.Conn) net.Conn) *redis.Client {
	options := h.link.Options()
	dial := options.Dialer
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return wrap(conn), nil
	}
	rdb := redis.NewClient(options)
	w.Cleanup(func() { _ = rdb.Close() })
	return rdb
}
