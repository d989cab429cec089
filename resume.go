package holdfast

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Resume renews the exclusive lock that token was issued for, perhaps to another process, and returns a lease
// on it. The TTL is the token's, unless opts give another. It returns [ErrLost] if the token is not the holder's.
//
// Handles that share a token are one holder: when one releases, the others hear only at their next renewal.
func (c *Client) Resume(ctx context.Context, name, token string, opts ...Option) (*Lease, error) {
	key, parsed, err := c.parseGrant(name, token)
	if err != nil {
		return nil, err
	}
	s := c.defaults
	s.ttl = parsed.Terms.TTL
	if err := c.configure(&s, opts); err != nil {
		return nil, err
	}
	if s.mode() != ModeExclusive || parsed.Share {
		return nil, invalid("only an exclusive lock can be resumed")
	}
	if c.isClosed() {
		return nil, ErrClosed
	}

	began := time.Now()
	sent, err := c.renewToken(ctx, name, protocol.Renewal{Key: key, Token: parsed, TTL: s.ttl, Replicas: s.replicas}, s.grace)
	event := Event{Kind: EventGaveUp, Context: context.WithoutCancel(ctx), Name: name, Mode: ModeExclusive, Elapsed: time.Since(began), Err: err}
	if err != nil {
		c.emit(event)
		return nil, err
	}
	lease := c.newLease(ctx, name, key, parsed, &s, sent, time.Now())
	event.Kind, event.Fence, event.Expiry = EventGranted, parsed.Fence, lease.expiry
	event.Context = context.WithoutCancel(lease.Context())
	c.emit(event)
	if !lease.start() {
		return nil, ErrClosed
	}
	return lease, nil
}

// renewToken returns when the renewal that the server confirmed was sent.
func (c *Client) renewToken(ctx context.Context, name string, renewal protocol.Renewal, grace time.Duration) (time.Time, error) {
	type confirmation struct {
		standing protocol.Standing
		sent     time.Time
	}
	got, _, err := transport.Resend(ctx, askPolicy, func(done func(confirmation, error)) {
		sent := time.Now()
		c.store.Renew(renewal, func(standing protocol.Standing, err error) {
			if standing == protocol.Held {
				err = checkFresh(sent, time.Now(), renewal.TTL, grace)
			}
			done(confirmation{standing, sent}, err)
		})
	})
	switch {
	case err != nil:
		err = failed("resume", name, err)
	case got.standing == protocol.Revoked:
		err = revoked(name)
	case got.standing == protocol.Gone:
		err = notTheHolder(name)
	}
	return got.sent, err
}

// Release frees the lock that token was issued for, also if it has been revoked. It returns [ErrLost] if the
// token is not the holder's. Like [Lease.Release] it goes ahead even if ctx has ended, and takes at most 5 s.
func (c *Client) Release(_ context.Context, name, token string) error {
	key, parsed, err := c.parseGrant(name, token)
	if err != nil {
		return err
	}
	standing, resent, err := c.sendRelease(protocol.Release{Key: key, Token: parsed})
	switch {
	case err != nil:
		return failed("release", name, err)
	case standing == protocol.Gone && !resent:
		return notTheHolder(name)
	}
	return nil
}

func (c *Client) parseGrant(name, token string) (key string, parsed protocol.Token, err error) {
	if key, err = c.keyFor(name); err != nil {
		return "", parsed, err
	}
	if parsed, err = protocol.ParseToken(strings.TrimSpace(token)); err != nil {
		return "", parsed, invalid(fmt.Sprintf("the token for %q is %v", name, err))
	}
	return key, parsed, nil
}

func notTheHolder(name string) error {
	return newError(fmt.Sprintf("the token does not hold %q: its lock expired, was released or was deleted", name), ErrLost)
}
