package holdfast

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
	"github.com/holdfast-go/holdfast/internal/validity"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

// A Lease is one grant of a lock. It is held until it is released or lost, and never held again after that.
// It is safe for concurrent use.
type Lease struct {
	client    *Client
	name, key string
	claim     store.Claim
	token     store.Token
	settings  *settings
	granted   time.Time
	parent    context.Context // for its values
	ctxOnce   sync.Once
	ctx       context.Context // made when it is first asked for

	// mu guards the fields below. It is never held during I/O, so no stuck request can delay the end.
	mu         sync.Mutex
	cause      error // nil while held
	pace       pace
	expiry     time.Time
	freed      bool // expiry is final, whatever a slower renewal says
	renewAt    time.Time
	renewing   renewalState
	confirmed  time.Time // when the latest request that the server confirmed was sent
	renewError error     // of the latest renewal, if it failed
	timer      *time.Timer
	followers  []context.CancelCauseFunc
	stopWork   context.CancelCauseFunc // for a function that runs under the lease
	listened   time.Time               // when it last made sure that it would be told of an eviction
	counted    bool                    // among the client's work

	// transactions are those that a renewal has disturbed, and that further renewals make way for.
	transactions tasks.Group

	// releaseMu makes callers of Release take turns, and guards the fields below.
	releaseMu sync.Mutex
	release   releaseState
}

// A pace is what Extend changes.
type pace struct{ ttl, grace time.Duration }

const (
	// listenAfter is when a lease starts to listen for its eviction. Shorter holds pay nothing for that.
	listenAfter = 750 * time.Millisecond
	// relistenGap is the longest that it goes without reopening a subscription that has failed.
	relistenGap = 10 * time.Second
)

// newLease returns the lease of a grant. start must follow.
func (c *Client) newLease(ctx context.Context, name, key string, s *settings, grant *waiting.Outcome) *Lease {
	l := &Lease{client: c, name: name, key: key, claim: grant.Claim, token: grant.Token, settings: s, granted: grant.Ended, parent: ctx}
	l.pace = pace{s.ttl, s.grace}
	l.countFrom(grant.Sent)
	return l
}

// start reports false, and ends the lease, if the client has been closed. An observer may have ended it already.
func (l *Lease) start() bool {
	l.mu.Lock()
	open := !l.client.isClosed()
	if l.cause == nil {
		if open = l.client.track(l); open {
			l.counted, l.timer = true, time.AfterFunc(time.Until(l.nextTick()), l.tick)
		}
	}
	l.mu.Unlock()
	if !open {
		_ = l.end(ErrClosed)
	}
	return open
}

// Name returns the lock's name, without the client's prefix and suffix.
func (l *Lease) Name() string { return l.name }

// Key returns the lock's Redis key: the client's prefix, the name and the suffix.
func (l *Lease) Key() string { return l.key }

// Mode returns the way in which the lock is held.
func (l *Lease) Mode() Mode { return l.settings.mode() }

// Token returns shell-safe text that identifies this grant to [Client.Resume] and [Client.Release].
// While an exclusive lock is held it is the key's exact value.
func (l *Lease) Token() string { return protocol.FormatToken(l.token) }

// Fence returns a number that is greater than that of every earlier grant of this name.
func (l *Lease) Fence() int64 { return l.token.Fence }

// Context returns a context that ends with the lease; [context.Cause] says why. It has the values of the
// context that the lease was acquired with, but not its deadline or cancellation.
func (l *Lease) Context() context.Context {
	l.ctxOnce.Do(func() {
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(l.parent))
		l.onEnd(cancel)
		l.ctx = &leaseContext{Context: ctx, lease: l}
	})
	return l.ctx
}

// Err returns nil while the lock is held, and then why it no longer is. It reads the clocks, so it is right
// even just after a pause or a suspend, when the context may have yet to end.
func (l *Lease) Err() error { return l.errAt(time.Now()) }

func (l *Lease) errAt(now time.Time) error {
	l.mu.Lock()
	cause, overdue := l.cause, l.overdue(now)
	l.mu.Unlock()
	if cause == nil && overdue != nil {
		return l.end(overdue)
	}
	return cause
}

// lostErr is Err as an error that matches ErrLost, in whatever way the lease has ended.
func (l *Lease) lostErr() error {
	cause := l.Err()
	if cause == nil || errors.Is(cause, ErrLost) {
		return cause
	}
	return newError(fmt.Sprintf("the lease on %q has ended", l.name), ErrLost, cause)
}

// Expiry returns the earliest moment at which another could be granted the lock. Renewals move it on.
func (l *Lease) Expiry() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.expiry
}

// overdue returns the loss that the clocks call for, if any. l.mu is held.
func (l *Lease) overdue(now time.Time) error {
	if l.cause != nil {
		return nil
	}
	if limit := l.settings.maxHold; limit > 0 && validity.Reached(now, l.granted.Add(limit)) {
		return lost(l.name, fmt.Sprintf("it reached its maximum hold of %s", limit))
	}
	switch {
	case !validity.Reached(now, l.expiry.Add(-l.pace.grace)):
		return nil
	case l.freed:
		return goneError(l.name)
	case !l.settings.autoRenew:
		return lost(l.name, fmt.Sprintf("its fixed lease of %s expired", l.pace.ttl))
	case l.renewError != nil:
		return lost(l.name, fmt.Sprintf("it expired, since renewal failed: %v", l.renewError))
	case l.renewing != idle:
		return lost(l.name, "it expired, since no renewal was answered")
	}
	return lost(l.name, "it expired before a renewal was confirmed")
}

// tick ends a lease whose time has come, or starts a renewal that is due.
func (l *Lease) tick() {
	if l.Err() != nil {
		return
	}
	now := time.Now()
	l.mu.Lock()
	due, was, gap := l.cause == nil && l.settings.autoRenew && validity.Reached(now, l.renewAt), l.renewing, l.pace.retryGap()
	if latest := l.confirmed.Add(l.pace.latestRenewal()); due && l.transactions.Busy() && !validity.Reached(now, latest) {
		due, l.renewAt = false, latest
	} else if due {
		l.renewAt, l.renewing = now.Add(gap), unsent
	}
	if l.cause == nil && !now.Before(l.granted.Add(listenAfter)) {
		l.listened = now
		l.claim.Listen(evictionListener{l})
	}
	l.schedule()
	l.mu.Unlock()
	if due && was != unsent {
		l.renewInBackground()
	}
	if due && was != idle {
		l.emit(EventRenewFailed, failed("renew", l.name, retry.Silence(gap)))
	}
}

// schedule sets the lease's one timer. l.mu is held.
func (l *Lease) schedule() {
	if l.cause == nil && l.timer != nil {
		l.timer.Reset(validity.Until(l.nextTick()))
	}
}

func (l *Lease) nextTick() time.Time {
	next := l.expiry.Add(-l.pace.grace)
	if l.settings.autoRenew && l.renewAt.Before(next) {
		next = l.renewAt
	}
	if limit := l.settings.maxHold; limit > 0 && limit < next.Sub(l.granted) {
		next = l.granted.Add(limit)
	}
	listen := l.granted.Add(listenAfter)
	if !l.listened.IsZero() {
		listen = l.listened.Add(relistenGap)
	}
	if listen.Before(next) {
		next = listen
	}
	return next
}

// end ends the lease with cause unless it has ended already, and returns the cause that stands.
func (l *Lease) end(cause error) error {
	l.mu.Lock()
	if l.cause != nil {
		defer l.mu.Unlock()
		return l.cause
	}
	l.cause = cause
	if l.timer != nil {
		l.timer.Stop()
	}
	// Under the lock, so that whoever learns of the end finds the contexts ended.
	for _, cancel := range l.followers {
		if cancel != nil {
			cancel(cause)
		}
	}
	if l.followers = nil; !l.listened.IsZero() {
		l.claim.Listen(nil)
	}
	l.mu.Unlock()

	l.client.untrack(l)
	if !errors.Is(cause, ErrReleased) {
		l.retire()
		l.emit(EventLost, cause)
	}
	return cause
}

// expireAt records that the lock is, or is about to be, free for others.
func (l *Lease) expireAt(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.freed = true; now.Before(l.expiry) {
		l.expiry = now
	}
}

// onEnd makes a context end in the same step as the lease, until unfollow is given the result.
func (l *Lease) onEnd(cancel context.CancelCauseFunc) (follower int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause != nil {
		cancel(l.cause)
		return 0
	}
	if follower = slices.IndexFunc(l.followers, func(f context.CancelCauseFunc) bool { return f == nil }); follower >= 0 {
		l.followers[follower] = cancel
		return follower
	}
	l.followers = append(l.followers, cancel)
	return len(l.followers) - 1
}

func (l *Lease) unfollow(follower int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause == nil {
		l.followers[follower] = nil
	}
}

func (l *Lease) emit(kind EventKind, err error) {
	if l.client.observers != nil {
		l.client.emit(Event{
			Kind: kind, Context: context.WithoutCancel(l.Context()), Name: l.name, Mode: l.Mode(),
			Fence: l.token.Fence, Elapsed: time.Since(l.granted), Expiry: l.Expiry(), Err: err,
		})
	}
}
