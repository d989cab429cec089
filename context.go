package holdfast

import (
	"cmp"
	"context"
	"iter"
	"slices"
)

// A leaseContext carries leases, and ends in the same step as the first of them.
type leaseContext struct {
	context.Context
	cancel context.CancelCauseFunc
	parent context.Context
	leases []*Lease // sorted by name
	// isWork says that a function runs under it, which Shutdown tells to stop.
	isWork bool
}

// newLeaseContext makes every context that carries a lease. It lasts until a lease ends, or until leave.
func newLeaseContext(parent context.Context, leases []*Lease, isWork bool) *leaseContext {
	c := &leaseContext{parent: parent, leases: leases, isWork: isWork}
	c.Context, c.cancel = context.WithCancelCause(parent)
	for _, lease := range leases {
		c.follow(lease)
	}
	return c
}

func (c *leaseContext) follow(l *Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == held {
		l.followers = append(l.followers, c)
	} else {
		c.cancel(l.cause)
	}
}

// leave ends the context ahead of its leases.
func (c *leaseContext) leave() {
	c.cancel(nil)
	for _, l := range c.leases {
		l.mu.Lock()
		l.followers = slices.DeleteFunc(l.followers, func(follower *leaseContext) bool { return follower == c })
		l.mu.Unlock()
	}
}

// stopWork tells the functions that run under the lease to stop. The lease goes on.
func (l *Lease) stopWork() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, follower := range l.followers {
		if follower.isWork {
			follower.cancel(ErrClosed)
		}
	}
}

type nearestLeaseKey struct{}

func (c *leaseContext) Value(key any) any {
	if key == (nearestLeaseKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func nearestLeaseContext(ctx context.Context) *leaseContext {
	nearest, _ := ctx.Value(nearestLeaseKey{}).(*leaseContext)
	return nearest
}

// leaseOn returns nil if none of the leases is on name.
func leaseOn(sorted []*Lease, name string) *Lease {
	i, found := slices.BinarySearchFunc(sorted, name, func(l *Lease, name string) int { return cmp.Compare(l.name, name) })
	if !found {
		return nil
	}
	return sorted[i]
}

// carried yields the live leases on name that ctx descends from, nearest first, and whether ctx is certain to end
// with each. That is so if nothing but values lies between the two.
func carried(ctx context.Context, name string) iter.Seq2[*Lease, bool] {
	return func(yield func(*Lease, bool) bool) {
		bound := true
		child := ctx
		for node := nearestLeaseContext(ctx); node != nil; node = nearestLeaseContext(node.parent) {
			bound = bound && child.Done() == node.Done()
			child = node.parent
			if lease := leaseOn(node.leases, name); lease != nil && lease.Err() == nil && !yield(lease, bound) {
				return
			}
		}
	}
}

// FromContext returns the lease on name that ctx descends from, if it is still held.
//
// It goes by the name alone, so the lease may be another client's, under another prefix: see [Lease.Key]. To run
// under a lock that the caller may hold already, use [Reentrant].
func FromContext(ctx context.Context, name string) (*Lease, bool) {
	for lease := range carried(ctx, name) {
		return lease, true
	}
	return nil, false
}
