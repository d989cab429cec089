package holdfast

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// What happens when a caller asks for a lock that its context says it holds.

var errReentrantElsewhere = invalid("Reentrant is for Do only")

func (l *Lease) isLiveOn(c *Client, key string) bool {
	return l.client == c && l.key == key && l.Err() == nil
}

// covering returns a lease in ctx under which work that asks for s may run.
func (c *Client) covering(ctx context.Context, key string, s *settings) *Lease {
	for lease := range carried(ctx) {
		held := lease.settings
		if lease.isLiveOn(c, key) && (held.mode() == ModeExclusive || held.mode() == s.mode() && held.permits >= s.permits) {
			return lease
		}
	}
	return nil
}

// runNested calls fn under a lease that an outer call will release. That call does not wait for it, so even a
// release is a loss here.
func (l *Lease) runNested(ctx context.Context, fn func(context.Context, *Lease) error) error {
	workCtx, cancel := context.WithCancelCause(ctx) // ctx may have been detached from the lease
	defer cancel(nil)
	defer l.unfollow(l.onEnd(cancel))
	defer context.AfterFunc(l.client.open, func() { cancel(ErrClosed) })()
	workErr := fn(&leaseContext{workCtx, l, ctx.Done()}, l)
	return joinErrors(workErr, l.lostErr())
}

// holdsItself reports whether ctx carries a lease on key. The error is set if a wait cannot succeed: the leases
// that are in its way would end the wait before they let it in.
func (c *Client) holdsItself(ctx context.Context, name, key string, s *settings) (holds bool, deadlock error) {
	var own []store.Holder
	var counted []*Lease // a reentrant call carries its lease a second time
	for lease, bound := range carried(ctx) {
		if !lease.isLiveOn(c, key) {
			continue
		}
		if holds = true; !bound || s.wait <= 0 || slices.Contains(counted, lease) {
			continue
		}
		counted = append(counted, lease)
		own = append(own, store.Holder{Mode: store.Mode(lease.Mode()), Permits: lease.settings.permits, Limit: lease.settings.limit})
		if !s.fitsBeside(own) {
			locked := &LockedError{Name: name, Owner: lease.token.Terms.Owner, Remaining: time.Until(lease.Expiry()), own: true}
			return true, newError(fmt.Sprintf("cannot wait for %q: the caller holds it itself (see Reentrant)", name), ErrDeadlock, locked)
		}
	}
	return holds, nil
}
