package holdfast

import (
	"context"
	"iter"
)

// A leaseContext carries a lease, and ends with it.
type leaseContext struct {
	context.Context
	lease *Lease
	// follows is the Done channel of another context that this one is certain to end with, if any.
	follows <-chan struct{}
}

type nearestLeaseKey struct{}

func (c *leaseContext) Value(key any) any {
	if key == (nearestLeaseKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// carried yields the leases that ctx descends from, nearest first, and whether ctx is certain to end with each.
func carried(ctx context.Context) iter.Seq2[*Lease, bool] {
	return func(yield func(*Lease, bool) bool) {
		nearest, _ := ctx.Value(nearestLeaseKey{}).(*leaseContext)
		if nearest == nil {
			return
		}
		done, follows := ctx.Done(), (<-chan struct{})(nil)
		for ; nearest != nil; nearest, _ = nearest.Context.Value(nearestLeaseKey{}).(*leaseContext) {
			bound := nearest.Done() == done || nearest.Done() == follows
			if bound {
				done, follows = nearest.Done(), nearest.follows
			}
			if !yield(nearest.lease, bound) {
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
	for lease := range carried(ctx) {
		if lease.name == name && lease.Err() == nil {
			return lease, true
		}
	}
	return nil, false
}
