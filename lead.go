package holdfast

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
)

// Lead campaigns for the exclusive lock and runs fn as the leader. If the lease is lost, fn's context ends, and
// once fn has returned Lead campaigns again, through any outage. Others see the leader with [Client.Watch].
//
// Lead returns fn's error when fn returns while still the leader, and otherwise when ctx ends, the client is
// closed or shut down ([ErrClosed]), or a campaign outlasts [WithWait], also where that is the client's default.
// It returns [ErrRejected] only if the server has never taken one of its requests, as with a wrong password, and
// [ErrQueueFull] only if it has never led or waited.
func (c *Client) Lead(ctx context.Context, name string, fn func(context.Context, *Lease) error, opts ...Option) error {
	s, err := c.exclusiveSettings("Lead", fn, opts)
	if err != nil {
		return err
	}
	admitted := false
	for {
		lease, err := c.campaign(ctx, name, s, &admitted)
		if errors.Is(err, ErrLost) { // before fn could start
			continue
		} else if err != nil {
			return err
		}
		workErr, leaseErr := c.run(ctx, lease, func(ctx context.Context, lease *Lease) error {
			return joinErrors(fn(ctx, lease), stoppedByShutdown(ctx))
		})
		if !errors.Is(leaseErr, ErrLost) {
			return joinErrors(workErr, leaseErr)
		}
	}
}

// campaign waits for the lock through any outage. admitted says that the server has taken one of the caller's requests.
func (c *Client) campaign(ctx context.Context, name string, s *settings, admitted *bool) (lease *Lease, err error) {
	began := time.Now()
	attempt := func() error {
		a := acquisition{client: c, ctx: ctx, name: name, settings: s.waitingSince(began)}
		if *admitted {
			a.settings.boundsWaiters, a.settings.maxWaiters = false, 0 // it is no newcomer
		}
		lease, err = a.run()
		*admitted = *admitted || a.admitted
		return err
	}
	mayPass := func(err error) bool { return time.Since(began) < s.wait && retry.MayPass(err, *admitted) }
	if err := retry.RideOut(ctx, attempt, mayPass); err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return nil, fmt.Errorf("%w: %w", err, ctx.Err())
	}
	return lease, err
}
