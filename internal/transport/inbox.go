package transport

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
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
	// maxDropPause is the longest pause after subscriptions that did not last.
	maxDropPause = 5 * time.Second
	// givenWayPause is the time for a request to take the connection that a subscription has given up.
	givenWayPause = 500 * time.Millisecond
	// shardSuffix ends the name of a channel that is also a shard channel.
	shardSuffix = ":shard"
)

// An inbox is a client's subscription on one node. When that ends, the inbox pauses, and then tells the recipients.
// Any that still needs this node opens it again.
type inbox struct {
	node *node
	mail *mail
	live atomic.Pointer[connection] // nil until the server has acknowledged
	// running is true from open until the pause after the subscription is over. Meanwhile run owns the fields below.
	running  atomic.Bool
	channel  string
	failures int // in a row
}

type connection struct {
	channel string
	end     context.CancelFunc
	proven  atomic.Bool // a message has arrived
	gaveWay atomic.Bool // it was ended to make room for requests
	since   time.Time   // when the server acknowledged it
}

// A Subscription is the state of an inbox at one moment.
type Subscription struct {
	// Channel is empty unless the server has acknowledged the subscription.
	Channel string
	// Proven says that a message has come through. Until then the server may be unable to publish.
	Proven bool

	connection *connection
}

func (in *inbox) subscription() Subscription {
	if c := in.live.Load(); c != nil {
		return Subscription{Channel: c.channel, Proven: c.proven.Load(), connection: c}
	}
	return Subscription{}
}

// SameAs reports whether no message can have been missed between two moments, or none could arrive at either.
func (s Subscription) SameAs(other Subscription) bool { return s.connection == other.connection }

// Drop ends a subscription that the server does not see, because its connection leads elsewhere: a Sentinel failover
// leaves it attached to the old primary.
func (s Subscription) Drop() {
	if s.connection != nil {
		s.connection.end()
	}
}

// giveWay ends the subscription for a while, and reports whether there was one.
func (in *inbox) giveWay() bool {
	c := in.live.Load()
	if c != nil {
		c.gaveWay.Store(true)
		c.end()
	}
	return c != nil
}

func (in *inbox) open() {
	if in.mail.open.Err() == nil && in.running.CompareAndSwap(false, true) {
		in.mail.tasks.Go(in.run)
	}
}

func (in *inbox) run() {
	ctx, end := context.WithCancel(in.mail.open)
	c := &connection{end: end}
	pubsub := in.node.rdb.Subscribe(ctx)
	// Only closing interrupts a read.
	context.AfterFunc(ctx, func() { _ = pubsub.Close() })
	err := in.subscribe(ctx, pubsub, c)
	if err == nil {
		err = in.receive(ctx, pubsub, c)
	}
	end()
	wasLive := in.live.Swap(nil) != nil

	hasServed := c.proven.Load() || wasLive && time.Since(c.since) > quietLimit
	if hasServed && !c.gaveWay.Load() {
		in.failures = 0
	} else {
		in.failures++
		if wasLive {
			in.mail.announceInboxChange() // so that the waiters poll meanwhile
		}
		pause := pauseAfter(err, wasLive, in.failures)
		if c.gaveWay.Load() {
			pause = givenWayPause
		}
		_ = retry.Sleep(in.mail.open, pause) // open does nothing after Close
	}
	in.running.Store(false)
	in.mail.announceInboxChange()
}

// pauseAfter is short in an outage or a change of password, so that holders hear again soon after it. It is longer
// where the server is there and subscribing is no use: it is forbidden, or a proxy hangs up or takes it to another server.
func pauseAfter(err error, wasLive bool, failures int) time.Duration {
	switch {
	case fromServer(err) && classify(err).Permanent && !badPassword(err):
		return deniedPause
	case wasLive || spoiledConnection(err):
		return min(time.Duration(failures)*retry.Backoff(failures), maxDropPause)
	}
	return retry.Backoff(failures)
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
	c.channel = in.channel
	if strings.HasSuffix(c.channel, shardSuffix) {
		err := pubsub.SSubscribe(ctx, c.channel)
		if err == nil {
			_, err = pubsub.ReceiveTimeout(ctx, quietLimit)
		}
		_, _, moved := redirect(err)
		switch {
		case moved:
			in.channel = ""
			return errors.New("the channel's slot has moved")
		case fromServer(err): // Redis 6.2, or the ACL
			c.channel = strings.TrimSuffix(c.channel, shardSuffix)
		case err != nil:
			return err
		}
	}
	return pubsub.Subscribe(ctx, n.transport.CommonChannel(), c.channel)
}

// receive returns when the connection has failed or is no longer needed.
func (in *inbox) receive(ctx context.Context, pubsub *redis.PubSub, c *connection) error {
	pinged := false
	used := time.Now()
	for {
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
				c.since = time.Now()
				in.live.Store(c)
				in.mail.announceInboxChange()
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
