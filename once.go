package holdfast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// Once runs fn under the exclusive lock, unless a run that began within the last window succeeded, or one
// succeeded while this caller waited. If the running one fails or dies, a waiter takes over. ran says whether
// this call ran fn.
//
// A success is recorded in one step with the release. A crash or an outage just before that repeats the run, so
// fn runs at least once, and not exactly once; if the record could not be made, Once returns true and the error.
// If fn's context has ended when fn returns, for whatever reason, the run is no success, since fn was told to stop.
// Once then returns the cause. So fn must not release the lease.
//
// The window is at most 30 days. It should cover the spread of the callers' clocks, and stay well below the
// interval of the schedule. A window of zero shares a run only among the callers that wait for it, which is what
// refilling a cache needs.
func (c *Client) Once(ctx context.Context, name string, window time.Duration, fn func(context.Context, *Lease) error, opts ...Option) (ran bool, err error) {
	s, err := c.exclusiveSettings("Once", fn, opts)
	switch {
	case err != nil:
		return false, err
	case window < 0 || window > store.MaxSpan:
		return false, invalid(fmt.Sprintf("the window is %s, and must be from zero to 30 days", window))
	}
	s.job = true
	s.window = validity.CeilMillisecond(window)
	if err := c.configure(s, nil); err != nil {
		return false, err
	}

	lease, err := c.acquire(ctx, name, s)
	if errors.Is(err, errAlreadyDone) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	workErr, leaseErr := c.run(ctx, lease, func(ctx context.Context, lease *Lease) error {
		ran = true
		workErr := fn(ctx, lease)
		ended := lease.Err() // which also ends ctx, if the lease's time has run out
		if err := cmp.Or(workErr, context.Cause(ctx), ended); err != nil {
			return err
		}
		lease.mu.Lock()
		defer lease.mu.Unlock()
		lease.release.succeeded = true
		return nil
	})
	if workErr == nil && leaseErr == nil {
		return true, lease.awaitRelease() // the record is made by the release
	}
	return ran, joinErrors(workErr, leaseErr)
}

// Forget clears the record of a name's last success, so that the next [Client.Once] runs. It leaves the lock alone.
func (c *Client) Forget(ctx context.Context, name string) error {
	key, err := c.keyFor(name)
	if err != nil {
		return err
	} else if c.isClosed() {
		return ErrClosed
	}
	if fault := c.store.Forget(ctx, key); fault != nil {
		return failed("forget", name, fault)
	}
	return nil
}
