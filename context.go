package holdfast

import "context"

// leaseContext lets FromContext find a lease.
type leaseContext struct {
	context.Context
	lease *Lease
}

// leaseKey is the name of a lock.
type leaseKey string

func (c *leaseContext) Value(key any) any {
	if name, ok := key.(leaseKey); ok && string(name) == c.lease.name {
		return c
	}
	return c.Context.Value(key)
}

// FromContext returns the lease on name that ctx descends from, if it is still held. Locks are not re-entrant,
// so code that may be called under the lock asks here before it acquires.
//
// It goes by the name alone: check [Lease.Mode], and give the locks of different clients different names.
func FromContext(ctx context.Context, name string) (*Lease, bool) {
	for {
		nearest, ok := ctx.Value(leaseKey(name)).(*leaseContext)
		if !ok {
			return nil, false
		}
		if nearest.lease.Err() == nil {
			return nearest.lease, true
		}
		ctx = nearest.Context
	}
}
