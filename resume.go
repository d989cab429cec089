package holdfast

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/leftover"
	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

// Resume renews the lock that token was issued for, in any mode and perhaps to another process, and returns a
// lease on it. The TTL is the token's, unless opts give another. It returns [ErrLost] if the token is not the holder's.
//
// A token may be long dead, so it never restores a lock that a server has lost. While a server recovers, Resume
// keeps the lock from expiring if it is there, and waits as [Client.Acquire] does. If it may not, it gives [ErrRecovering].
//
// Handles that share a token are one holder. When one releases, the others on the same client are lost at once, and
// those on other clients when they next renew. A release that has failed may yet take effect, so after one the same
// client's Resume gives [ErrLost].
//
// A call under the new lease goes ahead of the lock's waiters, even if the grant was made out of turn to another client.
func (c *Client) Resume(ctx context.Context, name, token string, opts ...Option) (*Lease, error) {
	key, parsed, err := c.parseGrant(name, token)
	if err != nil {
		return nil, err
	}
	s := c.defaults
	s.ttl = parsed.Terms.TTL
	if err := c.configure(&s, opts); err != nil {
		return nil, err
	} else if parsed.Share {
		if err := refused(c.store.Check(&store.Request{Mode: store.Shared})); err != nil {
			return nil, err
		}
	}
	if s.reentrant {
		return nil, errReentrantElsewhere
	} else if s.mode() != ModeExclusive && !parsed.Share {
		return nil, invalid("the token is that of an exclusive lock")
	}
	if c.isClosed() {
		return nil, ErrClosed
	}

	a := acquisition{client: c, ctx: ctx, name: name, settings: &s, began: time.Now()}
	if parsed.Share {
		if err := a.outlastWindow(func() error { return a.learnShare(parsed) }); err != nil {
			return nil, a.giveUp(err)
		}
	}
	return a.resume(key, parsed)
}

func (a *acquisition) resume(key string, token store.Token) (*Lease, error) {
	c := a.client
	request := a.settings.request(key)
	request.Terms.TTL = max(request.Terms.TTL, token.Terms.TTL) // the lock may have that long already
	grant := waiting.Outcome{Claim: c.store.Attach(token.ID, request), Token: token, Limit: request.Limit}
	endingsBefore := c.sharedEndings.Load()
	if err := c.checkNotBeingReleased(a.name, token); err != nil {
		return nil, a.giveUp(err)
	}
	err := a.outlastWindow(func() (err error) {
		grant.Sent, err = a.renewToken(grant.Claim, token)
		return err
	})
	if err != nil {
		return nil, a.giveUp(err)
	}
	grant.Ended = time.Now()
	for _, handle := range c.handlesOf(grantOf(a.name, token)) {
		grant.OutOfTurn = grant.OutOfTurn || handle.outOfTurn
	}

	lease := a.newLease(key, &grant)
	lease.resumed = true
	if err := a.grant(lease); err != nil {
		return nil, err
	}
	if c.sharedEndings.Load() != endingsBefore {
		// This client may have released the grant while the reply was on its way. From now on that would end the lease.
		if err := c.checkNotBeingReleased(a.name, token); err != nil {
			lease.lose(err)
		}
		if err := lease.renewNow(a.ctx, nil); errors.Is(err, ErrLost) {
			return nil, err
		}
	}
	return lease, nil
}

// outlastWindow repeats a try for as long as the server recovers and the caller waits.
func (a *acquisition) outlastWindow(try func() error) error {
	const gap = 250 * time.Millisecond
	var refusal error
	for {
		err := try()
		if ended := a.ctx.Err(); refusal != nil && ended != nil && errors.Is(err, ended) {
			return fmt.Errorf("%w: %w", refusal, ended)
		}
		left := a.settings.wait - time.Since(a.began)
		var fault *store.Fault
		if !errors.As(err, &fault) || fault.Recovering == 0 || left <= 0 {
			return err
		}
		a.client.explainWindow(fault.Recovering)
		refusal = err
		select {
		case <-time.After(min(left, gap, fault.Recovering)):
		case <-a.ctx.Done():
			return fmt.Errorf("%w: %w", refusal, a.ctx.Err())
		case <-a.client.open.Done():
			return ErrClosed
		}
	}
}

func (c *Client) checkNotBeingReleased(name string, token store.Token) error {
	if c.leftovers.HasFailedRelease(grantOf(name, token)) {
		return lost(name, "this client has tried to release it, which may yet take effect")
	}
	return nil
}

// learnShare takes the mode and the permits from the server, since a token does not have them.
func (a *acquisition) learnShare(token store.Token) error {
	_, snapshot, err := a.client.read(a.name, func(key string) (store.Snapshot, *store.Fault) {
		return a.client.store.StatusOfShare(a.ctx, key, token.ID)
	})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(snapshot.Holders, func(h store.Holder) bool { return h.Fence == token.Fence && h.Mode != store.Exclusive })
	switch {
	case i < 0 && snapshot.Recovering > 0:
		return recovering("resume", a.name, snapshot.Recovering)
	case i < 0:
		return notTheHolder(a.name)
	}
	share := snapshot.Holders[i]
	s := a.settings
	s.shared = share.Mode == store.Shared
	s.semaphore = share.Mode == store.Semaphore
	s.permits, s.limit = share.Permits, share.Limit
	s.minHold = 0
	return nil
}

// renewToken returns when the renewal that the server confirmed was sent.
func (a *acquisition) renewToken(claim store.Claim, token store.Token) (time.Time, error) {
	type confirmation struct {
		standing store.Standing
		sent     time.Time
		// recovering is an answer, which a prompt retry would not change.
		recovering time.Duration
	}
	s := a.settings
	got, _, fault := retry.Do(a.ctx, retry.Briefly, func(try *retry.Try[confirmation]) {
		sent := time.Now()
		renewal := store.Renewal{Token: token, TTL: s.ttl, Replicas: s.replicas, Resumed: true, Wanted: try.Depart}
		claim.Renew(renewal, func(standing store.Standing, fault *store.Fault) {
			if err := validity.CheckFresh(sent, time.Now(), s.ttl, s.grace); standing == store.Held && err != nil {
				fault = &store.Fault{Err: err}
			}
			if fault != nil && fault.Recovering > 0 {
				try.Done(confirmation{recovering: fault.Recovering}, nil)
				return
			}
			try.Done(confirmation{standing: standing, sent: sent}, fault)
		})
	})
	switch {
	case fault != nil:
		return got.sent, failed("resume", a.name, fault)
	case got.recovering > 0:
		return got.sent, recovering("resume", a.name, got.recovering)
	case got.standing == store.Revoked:
		return got.sent, revoked(a.name)
	case got.standing == store.Gone:
		return got.sent, notTheHolder(a.name)
	}
	return got.sent, nil
}

// Release frees the lock that token was issued for, also if it has been revoked. It returns [ErrLost] if the
// token is not the holder's. Like [Lease.Release] it goes ahead even if ctx has ended, and takes at most 5 s.
// The client's own leases with that token are lost at once.
func (c *Client) Release(ctx context.Context, name, token string) error {
	key, parsed, err := c.parseGrant(name, token)
	if err != nil {
		return err
	}
	c.work.Begin() // in place of the handles that it ends
	defer c.work.End()
	grant := grantOf(name, parsed)
	claim := c.ownClaim(grant)
	isOwn := claim != nil
	if !isOwn {
		claim = c.store.Attach(parsed.ID, store.Request{Key: key})
	}
	standing, fault := c.endGrant(claim, grant, store.Ending{Token: parsed, Handles: store.SeveralHandles, Caller: ctx})
	if !isOwn {
		c.leftovers.Remove(grant) // Shutdown does not answer for it
	}
	switch {
	case fault != nil:
		return failed("release", name, fault)
	case standing == store.Gone:
		return notTheHolder(name)
	}
	return nil
}

// ownClaim returns that of a lease which the client has or had on the grant, if its lock may still be there.
func (c *Client) ownClaim(grant leftover.Grant) store.Claim {
	if handles := c.handlesOf(grant); len(handles) > 0 {
		return handles[0].claim
	}
	return c.leftovers.ClaimOf(grant)
}

func (c *Client) parseGrant(name, token string) (key string, parsed store.Token, err error) {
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
