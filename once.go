package holdfast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// Once runs fn under the exclusive lock, unless a run that began within the last window succeeded, or one
// succeeded while this caller waited. If the running one fails or dies, a waiter takes over. ran says whether
// this call ran fn.
//
// A success is recorded in one step with the release. A crash or an outage just before that repeats the run, so
// fn runs at least once, and not exactly once; if the record could not be made, Once returns true and the error.
// A run whose lease ended before fn returned is no success, since fn was told to stop. So fn must not release it.
//
// The window is at most 30 days. It should cover the spread of the callers' clocks, and stay well below the
// interval of the schedule.
func (c *Client) Once(ctx context.Context, name string, window time.Duration, fn func(context.Context, *Lease) error, opts ...Option) (ran bool, err error) {
	s, err := c.exclusiveSettings("Once", fn, opts)
	switch {
	case err != nil:
		return false, err
	case window <= 0 || window > store.MaxSpan:
		return false, invalid(fmt.Sprintf("the window is %s, and must be above zero and at most 30 days", window))
	}
	s.job, s.window = true, ceilMillisecond(window)
	if err := c.configure(s, nil); err != nil {
		return false, err
	}

	lease, err := c.acquire(ctx, name, s)
	if errors.Is(err, errAlreadyDone) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	workErr, leaseErr := lease.run(ctx, func(ctx context.Context, lease *Lease) error {
		if err := cmp.Or(fn(ctx, lease), lease.Err()); err != nil {
			return err
		}
		lease.releaseMu.Lock()
		defer lease.releaseMu.Unlock()
		lease.release.succeeded = true
		return nil
	})
	if workErr == nil && leaseErr == nil {
		lease.releaseMu.Lock()
		defer lease.releaseMu.Unlock()
		return true, lease.release.err
	}
	return true, joinErrors(workErr, leaseErr)
}

func (c *Client) exclusiveSettings(call string, fn func(context.Context, *Lease) error, opts []Option) (*settings, error) {
	s := c.defaults
	if err := s.apply(opts); err != nil {
		return nil, err
	}
	switch {
	case fn == nil:
		return nil, errNilFunc
	case s.mode() != ModeExclusive:
		return nil, invalid(call + " is for exclusive locks only")
	}
	return &s, c.configure(&s, nil)
}
