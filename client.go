package holdfast

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/quorum"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

// Client takes locks. It is safe for concurrent use, and a program should share one: requests that are ready
// together travel together, and all waiters share a subscription.
type Client struct {
	config
	registry
	store store.Store
	room  waiting.Room
	feeds feeds
	// rdb is for transactions, and is nil on a quorum.
	rdb redis.UniversalClient
	// plain are the settings of a call with no options. Leases share them, so they never change.
	plain *settings
	// explainedUntil is the end of the last recovery window that the client has logged, in Unix nanoseconds.
	explainedUntil atomic.Int64
}

// New returns a client for the locks on rdb: a single server, a Sentinel group or a cluster. It does no I/O.
// A [redis.Ring] is refused, since it moves keys between shards.
//
// A wrapper around the interface is taken for one server, without [WithReplicas] and without connections beside a full
// pool. It must not hide a ring. If it hides a cluster, [Client.List] misses locks and waiters may poll.
func New(rdb redis.UniversalClient, opts ...ClientOption) (*Client, error) {
	c, err := newClient(opts)
	if err != nil {
		return nil, err
	}
	if c.store, err = protocol.NewServer(rdb, c.storeConfig()); err != nil {
		return nil, invalid(err.Error())
	}
	c.rdb = rdb
	return c.checked()
}

// NewQuorum returns a client whose locks are held on a majority of three or more independent servers (Redlock).
// It does no I/O, so it can tell that a server is named twice only by its address.
//
// A quorum has exclusive locks only, and no queue: waiters poll, in no order. Other modes, [Client.Once],
// [Lease.TxPipelined], [WithReplicas], [WithMaxWaiters] and [WithHeadStart] give [errors.ErrUnsupported].
//
// Acquiring takes two round trips: each server gives a fence of its own, and then learns the agreed one. Until it has,
// [Client.Status] may show the wrong one. A renewal that a majority confirms puts the key back on a server that lacks
// it. A server that misses a release keeps the key until it expires, and meanwhile counts against every newcomer.
func NewQuorum(servers []redis.UniversalClient, opts ...ClientOption) (*Client, error) {
	c, err := newClient(opts)
	if err != nil {
		return nil, err
	}
	if c.store, err = quorum.New(servers, c.storeConfig()); err != nil {
		return nil, invalid(err.Error())
	}
	return c.checked()
}

func newClient(opts []ClientOption) (*Client, error) {
	config, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	c := &Client{config: config}
	c.open, c.refuse = context.WithCancel(context.Background())
	c.leftovers.GoOnUntil(c.open)
	return c, nil
}

func (c *Client) storeConfig() protocol.Config {
	return protocol.Config{Prefix: c.prefix, Recovery: c.recovery, Tasks: &c.tasks}
}

// checked returns the client if its defaults would do for a call.
func (c *Client) checked() (*Client, error) {
	c.room = waiting.Room{Store: c.store, Tasks: &c.tasks, Closed: c.open.Done(), Leftovers: &c.leftovers, OnWindow: c.explainWindow}
	plain := c.defaults
	if err := c.configure(&plain, nil); err != nil {
		return nil, err
	}
	c.plain = &plain
	return c, nil
}

func (c *Client) settingsFor(opts []Option) (*settings, error) {
	if len(opts) == 0 {
		return c.plain, nil
	}
	s := c.defaults
	return &s, c.configure(&s, opts)
}

func (c *Client) configure(s *settings, opts []Option) error {
	if err := c.apply(s, opts); err != nil {
		return err
	}
	request := s.request("")
	return refused(c.store.Check(&request))
}

func (c *Client) exclusiveSettings(call string, fn func(context.Context, *Lease) error, opts []Option) (*settings, error) {
	s := c.defaults
	if err := c.apply(&s, opts); err != nil {
		return nil, err
	}
	switch {
	case fn == nil:
		return nil, errNilFunc
	case s.mode() != ModeExclusive:
		return nil, invalid(call + " is for exclusive locks only")
	}
	return &s, c.configure(&s, nil)
}

// explainWindow says why calls wait, once for each recovery window.
func (c *Client) explainWindow(left time.Duration) {
	const slack = time.Second // for a reply that is slow, or a window that another client has begun anew
	now, until := time.Now(), c.explainedUntil.Load()
	isNew := left > 0 && now.UnixNano() > until
	if c.explainedUntil.CompareAndSwap(until, max(until, now.Add(left+slack).UnixNano())) && isNew {
		cmp.Or(c.logger, slog.Default()).Warn("holdfast: waiting, since the server is recovering ("+whyRecovering+")", "left", rounded(left))
	}
}
