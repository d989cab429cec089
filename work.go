package holdfast

import (
	"context"
	"errors"
)

// How a function runs under leases.

// run calls fn under the lease and then releases it. leaseErr says why the lease did not last.
func (c *Client) run(ctx context.Context, l *Lease, fn func(context.Context, *Lease) error) (workErr, leaseErr error) {
	c.work.Begin()
	defer c.work.End()
	l.beginWork()
	work := c.workContext(ctx, l.alone[:])
	defer func() { leaseErr = l.finish(l.beginRelease(ctx, endOverdue(l.alone[:]))) }()
	if err := work.tooLate(); err != nil {
		return err, nil
	}
	return fn(work, l), nil
}

// finish releases the lease of a function that has returned, and says why it did not last, if it did not.
func (l *Lease) finish(release pendingRelease) error {
	defer l.endWork()
	if err := l.completeRelease(release); errors.Is(err, ErrLost) {
		return err
	}
	if cause := l.Err(); !errors.Is(cause, ErrReleased) {
		return cause
	}
	return nil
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

// tooLate says why no function may start under the context, if one of its leases has ended.
func (c *leaseContext) tooLate() error {
	for _, lease := range c.leases {
		if err := lease.Err(); errors.Is(err, ErrReleased) {
			return lease.lostErr()
		} else if err != nil {
			return err
		}
	}
	return nil
}

// stoppedByShutdown returns ErrClosed if that is why the context of a function has ended.
func stoppedByShutdown(work context.Context) error {
	if cause := context.Cause(work); cause == ErrClosed { //nolint:errorlint // Shutdown's own
		return cause
	}
	return nil
}
