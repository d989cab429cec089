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
		return c.lease
	}
	return c.Context.Value(key)
}

// FromContext returns the lease on name that ctx descends from, if it is still held. Locks are not re-entrant,
// so code that may be called under the lock asks here before it acquires.
func FromContext(ctx context.Context, name string) (*Lease, bool) {
	if lease, ok := ctx.Value(leaseKey(name)).(*Lease); ok && lease.Err() == nil {
		return lease, true
	}
	return nil, false
}
