package holdfast

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// Lead campaigns for the exclusive lock and runs fn as the leader. If the lease is lost, fn's context ends, and
// once fn has returned Lead campaigns again, through any outage. Others see the leader with [Client.Watch].
//
// Lead returns fn's error when fn returns while still the leader, and otherwise when ctx ends, the client is
// closed or the limit of [WithWait] passes. It returns [ErrRejected] only if the server has never taken one of
// its requests, as with a wrong password.
func (c *Client) Lead(ctx context.Context, name string, fn func(context.Context, *Lease) error, opts ...Option) error {
	s, err := c.jobSettings("Lead", fn, opts)
	if err != nil {
		return err
	}
	for admitted, failures := false, 0; ; {
		campaign, err := c.newAcquisition(ctx, name, s)
		if err != nil {
			return err
		}
		lease, err := campaign.run()
		admitted = admitted || err == nil || campaign.contended
		switch {
		case err == nil:
			failures = 0
			workErr, leaseErr := lease.run(ctx, fn)
			if !errors.Is(leaseErr, ErrLost) {
				return joinErrors(workErr, leaseErr)
			}
		case ctx.Err() != nil || !errors.Is(err, ErrUnavailable) || errors.Is(err, ErrRejected) && !admitted:
			return err
		default:
			failures++
			select {
			case <-time.After(transport.Backoff(failures)):
			case <-ctx.Done():
			case <-c.closed:
			}
		}
	}
}
