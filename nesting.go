package holdfast

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

// What happens when a caller asks for a lock that its context says it holds.

var errReentrantElsewhere = invalid("Reentrant is for Do only")

// covering returns a lease in ctx under which work that asks for s may run.
func (c *Client) covering(ctx context.Context, name string, s *settings) *Lease {
	for lease := range carried(ctx, name) {
		if lease.owner == c && lease.settings.covers(s) {
			return lease
		}
	}
	return nil
}

func (s *settings) covers(wanted *settings) bool {
	return s.mode() == ModeExclusive || s.mode() == wanted.mode() && s.permits >= wanted.permits
}

// runNested calls fn under a lease that an outer call will release. That call does not wait for it, so even a
// release is a loss here.
func (c *Client) runNested(ctx context.Context, l *Lease, fn func(context.Context, *Lease) error) error {
	l.beginWork()
	defer l.endWork()
	work := c.workContext(ctx, l.alone[:]) // ctx may have been detached from the lease
	defer work.leave()
	if err := work.tooLate(); err != nil {
		return err
	}
	return joinErrors(fn(work, l), l.lostErr())
}

// holdsItself reports whether ctx carries a lease on name. The error is set if a wait cannot succeed: the leases
// that are in its way would end the wait before they let it in.
func (c *Client) holdsItself(ctx context.Context, name string, s *settings) (holds bool, deadlock error) {
	var own []store.Holder
	var counted []*Lease // a reentrant call carries its lease a second time
	for lease, bound := range carried(ctx, name) {
		if lease.owner != c {
			continue
		}
		holds = true
		if !bound || s.wait <= 0 || slices.Contains(counted, lease) {
			continue
		}
		counted = append(counted, lease)
		own = append(own, store.Holder{Mode: store.Mode(lease.Mode()), Permits: lease.settings.permits, Limit: lease.limit})
		if !s.fitsBeside(own, s.highestLimit()) {
			locked := &LockedError{Name: name, Owner: lease.token.Terms.Owner, Remaining: time.Until(lease.Expiry()), own: true}
			return true, newError(fmt.Sprintf("cannot wait for %q: the caller holds it itself (see Reentrant)", name), ErrDeadlock, locked)
		}
	}
	return holds, nil
}

// isNested reports whether a call may go ahead of the waiters. Only a lease that was granted in its turn gives that
// right, or a chain of overlapping leases could keep a writer out for ever.
func (c *Client) isNested(ctx context.Context, name string) bool {
	for lease := range carried(ctx, name) {
		if lease.owner == c && !lease.outOfTurn {
			return true
		}
	}
	return false
}

// outerShare returns the caller's own lease on a read lock, if it has one.
func (c *Client) outerShare(ctx context.Context, name string) waiting.Share {
	for lease := range carried(ctx, name) {
		if lease.owner == c && lease.Mode() == ModeShared {
			return outerShare{lease}
		}
	}
	return nil
}

type outerShare struct{ lease *Lease }

func (s outerShare) ID() string {
	if s.lease.Err() != nil {
		return ""
	}
	return s.lease.token.ID
}

func (s outerShare) Restore() { s.lease.nudge() }
