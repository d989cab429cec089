package holdfast

import (
	"context"
	"iter"
	"slices"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

// Watch yields a lock's status at once, and again whenever its holders have changed or a recovery window has begun or
// ended. It polls four times a second, so it can miss a short hold. All the watchers of a name on one client share
// those polls. A loop that is busy gets only the newest status when it comes back.
//
// It ends when ctx does. When the server becomes unavailable it yields that error once, and goes on if the
// loop does. Any other error ends it, [ErrRejected] too.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		readings, leave := c.feeds.join(name, c.open.Done(), func(ctx context.Context, digest string) (store.Snapshot, error) {
			_, snapshot, err := c.read(name, func(key string) (store.Snapshot, *store.Fault) { return c.store.StatusIfChanged(ctx, key, digest) })
			return snapshot, err
		})
		defer leave()
		var last *reading
		for {
			var now *reading
			select {
			case now = <-readings:
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				return
			}
			if !now.sameAs(last) {
				if !yield(statusOf(name, now.snapshot), now.err) || now.isFinal() {
					return
				}
			}
			last = now
		}
	}
}

func (r *reading) isFinal() bool { return r.err != nil && !retry.MayPass(r.err, false) }

func (r *reading) sameAs(last *reading) bool {
	if last == nil || r.isFinal() {
		return false
	}
	if (r.snapshot.Recovering > 0) != (last.snapshot.Recovering > 0) {
		return false
	}
	return (r.err == nil) == (last.err == nil) && slices.EqualFunc(holdersOf(r.snapshot.Holders), holdersOf(last.snapshot.Holders), sameGrant)
}

func sameGrant(a, b Holder) bool {
	a.Held, a.Remaining = b.Held, b.Remaining
	return a == b
}
