package transport

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
)

const (
	// quietLimit is how long a subscription may be silent before it is pinged, and then again before it is dead.
	quietLimit = 2 * time.Second
	// idleLimit is how long a subscription is kept with no message and nobody waiting.
	idleLimit = time.Minute
	// deniedPause is the pause after the server refused to subscribe.
	deniedPause = 30 * time.Second
	// shardSuffix ends the name of a channel that is also a shard channel.
	shardSuffix = ":shard"
)

// An inbox is a client's subscription on one node. It has no retry loop: while it is down the waiters poll,
// and every poll asks it to open.
type inbox struct {
	node    *node
	channel string // only run touches it
	mail    *mail
	live    atomic.Pointer[connection] // nil until the server has acknowledged

	mu        sync.Mutex
	running   bool
	failures  int
	notBefore time.Time
}

type connection struct {
	channel string
	end     context.CancelFunc
	proven  atomic.Bool // a message has arrived
}

// A Subscription is the state of an inbox at one moment.
type Subscription struct {
	// Channel is empty unless the server has acknowledged the subscription.
	Channel string
	// Proven says that a message has come through. Until then the server may be unable to publish.
	Proven bool

	inbox      *inbox
	connection *connection
}

func (in *inbox) subscription() Subscription {
	if c := in.live.Load(); c != nil {
		return Subscription{Channel: c.channel, Proven: c.proven.Load(), inbox: in, connection: c}
	}
	return Subscription{inbox: in}
}

// Reopen is for when the server sees no listener. It opens the inbox, or drops a connection that leads
// elsewhere: a Sentinel failover leaves it attached to the old primary.
func (s Subscription) Reopen() {
	switch {
	case s.connection != nil:
		s.connection.end()
	case s.inbox != nil:
		s.inbox.open()
	}
}

func (in *inbox) open() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.running || time.Now().Before(in.notBefore) || in.mail.open.Err() != nil {
		return
	}
	in.running = true
	in.mail.tasks.Go(in.run)
}

func (in *inbox) run() {
	ctx, end := context.WithCancel(in.mail.open)
	c := &connection{end: end}
	pubsub := in.node.rdb.Subscribe(ctx)
	// Only closing interrupts a read.
	context.AfterFunc(ctx, func() { _ = pubsub.Close() })
	err := in.receive(ctx, pubsub, c)
	end()
	wasLive := in.live.Swap(nil) != nil

	in.mu.Lock()
	in.running = false
	in.failures++
	switch {
	case c.proven.Load():
		in.failures = 0
	case fromServer(err) && classify(err).Permanent:
		in.notBefore = time.Now().Add(deniedPause)
	default:
		in.notBefore = time.Now().Add(min(time.Duration(in.failures)*retry.Backoff(in.failures), deniedPause))
	}
	in.mu.Unlock()

	if wasLive {
		in.mail.wakeAll()
	}
}

// subscribe gives each node a channel of its own, because a cluster sends what is published to every node. Where
// it can, it also listens to it as a shard channel, which scripts then prefer: see lua/lib/places.lua.
func (in *inbox) subscribe(ctx context.Context, pubsub *redis.PubSub, c *connection) error {
	n := in.node
	if n.address == "" && in.channel == "" {
		in.channel = n.ownName("inbox:", "")
	} else if in.channel == "" || !n.has(in.channel) {
		in.channel = cmp.Or(n.ownName("inbox:", shardSuffix), n.transport.namespace+"inbox:"+rand.Text())
	}
	if c.channel = in.channel; strings.HasSuffix(c.channel, shardSuffix) {
		err := pubsub.SSubscribe(ctx, c.channel)
		if err == nil {
			_, err = pubsub.ReceiveTimeout(ctx, quietLimit)
		}
		if _, _, moved := redirect(err); moved {
			in.channel = ""
			return errors.New("the channel's slot has moved")
		} else if fromServer(err) { // Redis 6.2, or the ACL
			c.channel = strings.TrimSuffix(c.channel, shardSuffix)
		} else if err != nil {
			return err
		}
	}
	return pubsub.Subscribe(ctx, n.transport.CommonChannel(), c.channel)
}

// receive returns when the connection has failed or is no longer needed.
func (in *inbox) receive(ctx context.Context, pubsub *redis.PubSub, c *connection) error {
	if err := in.subscribe(ctx, pubsub, c); err != nil {
		return err
	}
	for pinged, used := false, time.Now(); ; {
		received, err := pubsub.ReceiveTimeout(ctx, quietLimit)
		quiet := errors.Is(err, os.ErrDeadlineExceeded)
		switch {
		case quiet && !pinged:
			if in.mail.wanted() {
				used = time.Now()
			} else if time.Since(used) > idleLimit {
				return nil
			}
			if err := pubsub.Ping(ctx); err != nil {
				return err
			}
		case pinged && fromServer(err) && in.live.Load() != nil:
			// A user that may not PING has still had an answer.
		case err != nil:
			return err
		}
		pinged = quiet

		switch received := received.(type) {
		case *redis.Subscription:
			if received.Kind == "sunsubscribe" {
				in.channel = "" // its slot has moved
				return nil
			}
			if received.Channel == c.channel {
				in.live.Store(c)
				in.mail.wakeAll()
			}
		case *redis.Message:
			used = time.Now()
			if received.Channel == c.channel {
				c.proven.Store(true)
			}
			for message := range strings.SplitSeq(received.Payload, "\n") {
				in.mail.deliver(message)
			}
		}
		if strings.HasSuffix(c.channel, shardSuffix) && !in.node.has(c.channel) {
			return nil // Redis 7.0 does not always say so
		}
	}
}
