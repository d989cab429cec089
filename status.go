package holdfast

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// Status is a lock's state at one moment. A free lock has no holders.
type Status struct {
	Name string
	// Holders are in the order of their grants.
	Holders []Holder
	// Waiters are in the order in which they will be granted.
	Waiters []Waiter
	// LastSuccess is when the last successful run of [Client.Once] began, by the server's clock. It is zero once the
	// server no longer keeps that.
	LastSuccess time.Time
	// Recovering is how much longer the server grants nothing, under [WithRecovery]. Until then a holder may be
	// missing here.
	Recovering time.Duration
}

// Holder is one grant of a lock.
type Holder struct {
	Owner   string
	Mode    Mode
	Permits int
	Fence   int64
	// Held is the time since the grant. It is zero for a foreign key.
	Held time.Duration
	// Remaining is how long the grant lasts unless it is renewed. It is negative for a foreign key with no TTL.
	Remaining time.Duration
	// Foreign says that the key is not holdfast's. It then has no owner or fence, and its value is never shown.
	Foreign bool
	// Revoked says that the holder's next renewal will fail.
	Revoked bool
	// Cooling says that the lock has been released, and [WithMinHold] keeps it taken.
	Cooling bool
}

// Waiter is one place in a lock's queue.
type Waiter struct {
	Owner   string
	Mode    Mode
	Permits int
	Waited  time.Duration
}

// Status returns who holds a lock and who waits for it. It changes nothing. With over 250 holders or waiters
// it reads them in pages, and is not of one moment.
func (c *Client) Status(ctx context.Context, name string) (Status, error) {
	_, snapshot, err := c.snapshot(ctx, name, store.Everything)
	status := Status{Name: name, Holders: holdersOf(snapshot.Holders), Recovering: snapshot.Recovering}
	if snapshot.LastSuccess > 0 {
		status.LastSuccess = time.UnixMicro(snapshot.LastSuccess)
	}
	for _, w := range snapshot.Waiters {
		status.Waiters = append(status.Waiters, Waiter{Owner: w.Owner, Mode: Mode(w.Mode), Permits: w.Permits, Waited: w.Waited})
	}
	return status, err
}

func holdersOf(grants []store.Holder) (holders []Holder) {
	for _, h := range grants {
		holders = append(holders, Holder{
			Owner: h.Owner, Mode: Mode(h.Mode), Permits: h.Permits, Fence: h.Fence, Held: h.Held, Remaining: h.Remaining,
			Foreign: h.Foreign, Revoked: h.Revoked, Cooling: h.Cooling,
		})
	}
	slices.SortFunc(holders, func(a, b Holder) int { return cmp.Compare(a.Fence, b.Fence) })
	return holders
}

func (c *Client) snapshot(ctx context.Context, name string, detail store.Detail) (key string, _ store.Snapshot, err error) {
	if key, err = c.keyFor(name); err != nil {
		return "", store.Snapshot{}, err
	}
	if c.isClosed() {
		return "", store.Snapshot{}, ErrClosed
	}
	snapshot, fault := c.store.Status(ctx, key, detail)
	if fault != nil {
		err = failed("read", name, fault)
	}
	return key, snapshot, err
}
