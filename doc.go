// Package holdfast provides distributed locks on Redis.
//
//	locks, err := holdfast.New(rdb, holdfast.WithPrefix("lock:"))
//	err = locks.Do(ctx, "user:42", func(ctx context.Context, lease *holdfast.Lease) error {
//		return charge(ctx, lease.Fence()) // ctx ends if the lock is lost
//	})
//
// # Promises
//
//  1. One holder. While a lease's Err is nil, nobody else holds that lock in a conflicting mode.
//  2. The holder hears first. A lease's context ends before the server can grant the lock to another.
//  3. Every grant is fenced. A name's fence strictly grows from grant to grant. It survives a clock that steps
//     back, and it survives data loss unless the server's clock is then behind the last fence.
//  4. First come, first served. Waiters that stay reachable are granted in arrival order.
//  5. Nothing piles up. Every key expires, and a name that was released cleanly leaves no key.
//  6. It is still a SETNX lock. The lock is a plain string with a TTL at exactly the caller's key, so holdfast
//     and any "SET key value NX PX" client exclude each other.
//
// # Limits
//
// Promises 1 and 2 do not hold where the server loses the key (deletion, [Client.ForceRelease], eviction, a
// restart, a failover without [WithReplicas]) or its clock steps forward. The holder then hears at its next
// renewal.
//
// A paused process hears only on waking, and may be paused between checking its lease and writing. Only the
// fence protects such a write: pass [Lease.Fence] to the store, and have it refuse a lower fence than it has seen.
//
// Other Redis lock clients ignore the queue and get no fence. A quorum ([NewQuorum]) has no queue.
package holdfast
