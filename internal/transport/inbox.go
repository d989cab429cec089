package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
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
)

// An inbox is a client's subscription on one node. It has no retry loop: while it is down the waiters poll,
// and every poll asks it to open.
type inbox struct {
	rdb     redis.UniversalClient
	channel string
	mail    *mail
	live    atomic.Pointer[connection] // nil until the server has acknowledged

	mu        sync.Mutex
	running   bool
	failures  int
	notBefore time.Time
}

type connection struct {
	end    context.CancelFunc
	proven atomic.Bool // a message has arrived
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

func newInbox(rdb redis.UniversalClient, channelPrefix string, mail *mail) *inbox {
	// Each node gets its own channel, because a cluster sends every message to every node.
	return &inbox{rdb: rdb, channel: channelPrefix + rand.Text(), mail: mail}
}

func (in *inbox) subscription() Subscription {
	if c := in.live.Load(); c != nil {
		return Subscription{Channel: in.channel, Proven: c.proven.Load(), inbox: in, connection: c}
	}
	return Subscription{inbox: in}
}

// Missing reports that the server sees no listener. That opens the inbox, or drops a connection that leads
// elsewhere: a Sentinel failover leaves it attached to the old primary.
func (s Subscription) Missing() {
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
	pubsub := in.rdb.Subscribe(ctx)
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

// receive returns when the connection has failed or is no longer needed.
func (in *inbox) receive(ctx context.Context, pubsub *redis.PubSub, c *connection) error {
	if err := pubsub.Subscribe(ctx, in.channel); err != nil {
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
			in.live.Store(c)
			in.mail.wakeAll()
		case *redis.Message:
			used = time.Now()
			c.proven.Store(true)
			in.mail.deliver(received.Payload)
		}
	}
}
