package holdfast

import (
	"context"
	"errors"
)

// Do waits for the lock, runs fn and releases the lock. fn's context ends when ctx does, the lock is lost or the
// client shuts down; the lock is kept until fn returns or panics.
//
// Do returns fn's error, joined with [ErrLost] or [ErrClosed] if the lease ended while fn ran. A release that
// cannot reach the server is not an error, since the work is done and the lock expires by itself. An
// [ErrLocked] may be fn's own, about another lock: [LockedError] has the name.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context, *Lease) error, opts ...Option) error {
	if fn == nil {
		return errNilFunc
	}
	s, err := c.settingsFor(opts)
	if err != nil {
		return err
	}
	if s.reentrant {
		if lease := c.covering(ctx, c.key(name), s); lease != nil {
			return lease.runNested(ctx, fn)
		}
		s.reentrant = false
	}
	lease, err := c.acquire(ctx, name, s)
	if err != nil {
		return err
	}
	return joinErrors(lease.run(ctx, fn))
}

var errNilFunc = invalid("the function to run is nil")

// Acquire waits for the lock, in arrival order, until ctx ends or the limit of [WithWait] passes. A nil error
// means that the lock is held now; the caller must release it, since it is renewed until then. After an error
// nothing is held.
//
// It rides out passing faults until it has had no answer for 20 s, and fails at once with [ErrRejected] on a
// lasting one. A wait for a lock that ctx says the caller holds gives [ErrDeadlock].
func (c *Client) Acquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	return c.acquire(ctx, name, s)
}

// TryAcquire takes the lock if it is free and nobody reachable waits for it, and otherwise returns [ErrLocked]. It
// takes at most 5 s, even if the server is silent.
func (c *Client) TryAcquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	once := *s
	once.wait = 0
	return c.acquire(ctx, name, &once)
}

func (c *Client) acquire(ctx context.Context, name string, s *settings) (*Lease, error) {
	a := acquisition{client: c, ctx: ctx, name: name, settings: s}
	return a.run()
}

// run calls fn under the lease and then releases it. leaseErr says why the lease did not last.
func (l *Lease) run(ctx context.Context, fn func(context.Context, *Lease) error) (workErr, leaseErr error) {
	l.client.work.Begin()
	defer l.client.work.End()
	workCtx, cancel := context.WithCancelCause(ctx)
	l.onEnd(cancel)
	l.onShutdown(cancel)
	defer func() { leaseErr = l.finish(ctx) }()
	return fn(&leaseContext{workCtx, l, ctx.Done()}, l), nil
}

// finish releases the lease of a function that has returned, and says why it did not last, if it did not.
func (l *Lease) finish(ctx context.Context) error {
	if err := l.Release(ctx); errors.Is(err, ErrLost) {
		return err
	}
	return interruption(l.Err())
}

// interruption returns the cause of a lease's end, unless that is its release.
func interruption(cause error) error {
	if errors.Is(cause, ErrReleased) {
		return nil
	}
	return cause
}

// joinErrors keeps a lone error as it is, and does not repeat one that fn passed on.
func joinErrors(workErr, leaseErr error) error {
	switch {
	case workErr == nil:
		return leaseErr
	case leaseErr == nil || errors.Is(workErr, leaseErr):
		return workErr
	}
	return errors.Join(workErr, leaseErr)
}
