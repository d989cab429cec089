package holdfast

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
)

const watchGap = 250 * time.Millisecond

// Watch yields a lock's status at once, and again whenever its holders have changed. It polls four times a
// second, so it can miss a short hold.
//
// It ends when ctx does. When the server becomes unavailable it yields that error once, and goes on if the
// loop does. Any other error ends it, [ErrRejected] too.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		var last *Status // nil at first and during an outage
		for failing := false; ; {
			status, err := c.Status(ctx, name)
			switch {
			case ctx.Err() != nil:
				return
			case err != nil && (!errors.Is(err, ErrUnavailable) || errors.Is(err, ErrRejected)):
				yield(status, err)
				return
			case err != nil:
				if !failing && !yield(status, err) {
					return
				}
				last = nil
			case last == nil || !slices.EqualFunc(last.Holders, status.Holders, sameGrant):
				last = &Status{Holders: slices.Clone(status.Holders)}
				if !yield(status, nil) {
					return
				}
			}
			failing = err != nil
			select {
			case <-time.After(watchGap):
			case <-ctx.Done():
			case <-c.closed:
			}
		}
	}
}

func sameGrant(a, b Holder) bool {
	a.Remaining, b.Remaining = 0, 0
	return a == b
}
