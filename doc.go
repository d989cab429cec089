// Package holdfast provides distributed locks on Redis.
//
//	locks, err := holdfast.New(rdb, holdfast.WithPrefix("lock:"))
//	err = locks.Do(ctx, "user:42", func(ctx context.Context, lease *holdfast.Lease) error {
//		return charge(ctx, lease.Fence()) // ctx ends if the lock is lost
//	}, holdfast.WithWait(time.Second))
//
// A [Lease] is one grant of a lock. It lasts for a time, the TTL, and the client renews it in the background.
// Package holdfasttest is for unit tests, and the directory examples/service has a whole program to copy from.
//
// # Promises
//
//   - While a lease's Err is nil, nobody else holds that lock in a conflicting mode. Its context ends before the server
//     can grant the lock to another.
//   - That holds through a restart, a failover, a flush and an eviction, with no option. A server that has just started
//     or may have lost locks grants none for a time: see [WithRecovery].
//   - Every grant has a fence: a number that is greater than that of every earlier grant of the name.
//   - Waiters that stay reachable are granted in arrival order. [WithHeadStart], a call under a lease on the same lock,
//     and [Client.AcquireAny] say by how much they can go ahead.
//   - The lock is a plain string with a TTL at exactly the caller's key, so holdfast and any "SET key value NX PX"
//     client exclude each other. A clean release leaves no key for its name.
//
// # Limits
//
// A process can be paused between checking its lease and writing, until another holds the lock. Only the place that
// stores the data can refuse such a write. In the same Redis, write with [Lease.TxPipelined], and be ready for
// [ErrInDoubt]. Elsewhere, pass [Lease.Fence] to the store, and have it refuse a lower fence than it has seen.
//
// A second holder can get in if the key is deleted, also by [Client.ForceRelease], or the server's clock steps
// forward. The first then finds out when it next renews. A primary that something other than Sentinel or Cluster
// replaces while it lives needs [WithReplicas]. docs/guarantees.md has the rarer cases.
package holdfast
