package holdfast

import (
	"context"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// closeLimit is how long Close waits for the server to take note of the waiters that leave.
const closeLimit = 2 * time.Second

// Shutdown closes the client without leaving a lock behind. It refuses new calls with [ErrClosed], withdraws the
// waiters, and ends the context of every function that runs under a lock. Each such lock is renewed until its
// function has returned, and is then released. A lease from [Client.Acquire] and the like is left alone: Shutdown
// waits until its holder has released or detached it, or its lock has expired.
//
// It returns nil only if no lock is left, other than detached ones and those that [WithMinHold] keeps. So it tries
// again where a release has failed, also an earlier one, until that lock has expired. It does not know if another
// process has extended one.
//
// If ctx ends first, Shutdown does what [Client.Close] does. Its error then matches ctx's, and says how many locks
// may be left. It never frees a lock whose work may be running. Close the Redis client only afterwards.
func (c *Client) Shutdown(ctx context.Context) error {
	c.refuseCalls()
	for _, lease := range c.trackedLeases() {
		lease.stopWork()
	}
	err := c.awaitNoLocks(ctx)
	_ = c.Close()
	return err
}

// Close withdraws the client's waiters, ends its leases' contexts with [ErrClosed] and stops renewing them.
// It frees no lock, since its holder may still be working: [Lease.Release] still works, or the lock expires.
// It leaves the Redis client open, takes at most a few seconds, and is safe to call twice.
// [Client.Shutdown] lets the holders finish first.
func (c *Client) Close() error {
	c.refuseCalls()
	loseAll(c.trackedLeases(), ErrClosed, store.Held)
	c.store.Close()
	c.tasks.Wait(closeLimit)
	return nil
}
