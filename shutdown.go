package holdfast

import (
	"context"
	"time"
)

// closeLimit is how long Close waits for the server to take note of the waiters that leave.
const closeLimit = 2 * time.Second

// Shutdown closes the client without leaving a lock behind. It refuses new calls with [ErrClosed], withdraws the
// waiters, and ends the context of every function that runs under a lock. Each such lock is renewed until its
// function has returned, and is then released. A lease from [Client.Acquire] and the like is left alone: Shutdown
// waits until its holder has released it, or it is lost.
//
// If ctx ends first, Shutdown does what [Client.Close] does and returns ctx's error. It never frees a lock whose
// work may be running. Close the Redis client only afterwards.
func (c *Client) Shutdown(ctx context.Context) (err error) {
	c.refuseCalls()
	for _, lease := range c.heldLeases() {
		lease.stopItsWork()
	}
	select {
	case <-c.work.Idle():
	case <-ctx.Done():
		if c.work.Busy() {
			err = ctx.Err()
		}
	}
	_ = c.Close()
	return err
}

// Close withdraws the client's waiters, ends its leases' contexts with [ErrClosed] and stops renewing them.
// It frees no lock, since its holder may still be working: [Lease.Release] still works, or the lock expires.
// It leaves the Redis client open, takes at most a few seconds, and is safe to call twice.
// [Client.Shutdown] lets the holders finish first.
func (c *Client) Close() error {
	c.refuseCalls()
	for _, lease := range c.heldLeases() {
		_ = lease.end(ErrClosed)
	}
	c.store.Close()
	c.tasks.Wait(closeLimit)
	return nil
}

func (c *Client) refuseCalls() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refuse()
}

func (c *Client) isClosed() bool { return c.open.Err() != nil }

// onShutdown says how to stop the function that runs under the lease.
func (l *Lease) onShutdown(stop context.CancelCauseFunc) {
	l.mu.Lock()
	l.stopWork = stop
	l.mu.Unlock()
	if l.client.isClosed() {
		stop(ErrClosed)
	}
}

func (l *Lease) stopItsWork() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopWork != nil {
		l.stopWork(ErrClosed)
	}
}

// retire says that Shutdown need no longer wait for the lease.
func (l *Lease) retire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counted {
		l.counted = false
		l.client.work.End()
	}
}

// stoppedByShutdown returns ErrClosed if that is why the context of a function has ended.
func stoppedByShutdown(work context.Context) error {
	if cause := context.Cause(work); cause == ErrClosed { //nolint:errorlint // Shutdown's own
		return cause
	}
	return nil
}
