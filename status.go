package holdfast

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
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
	return statusOf(name, snapshot), err
}

func statusOf(name string, snapshot store.Snapshot) Status {
	status := Status{Name: name, Holders: holdersOf(snapshot.Holders), Recovering: snapshot.Recovering}
	if snapshot.LastSuccess > 0 {
		status.LastSuccess = time.UnixMicro(snapshot.LastSuccess)
	}
	for _, w := range snapshot.Waiters {
		status.Waiters = append(status.Waiters, Waiter{Owner: w.Owner, Mode: Mode(w.Mode), Permits: w.Permits, Waited: w.Waited})
	}
	return status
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

func (c *Client) snapshot(ctx context.Context, name string, detail store.Detail) (key string, _ store.Snapshot, _ error) {
	return c.read(name, func(key string) (store.Snapshot, *store.Fault) { return c.store.Status(ctx, key, detail) })
}

func (c *Client) read(name string, ask func(key string) (store.Snapshot, *store.Fault)) (string, store.Snapshot, error) {
	key, err := c.keyFor(name)
	if err != nil {
		return "", store.Snapshot{}, err
	}
	if c.isClosed() {
		return "", store.Snapshot{}, ErrClosed
	}
	snapshot, fault := ask(key)
	if fault != nil {
		return key, snapshot, failed("read", name, fault)
	}
	return key, snapshot, nil
}

// List yields the held locks whose names match a Redis glob such as "user:*", in no order. An empty pattern
// matches all. The client's prefix and suffix are taken literally. Keys that are not holdfast's are left out.
//
// It scans the whole database as it goes, and is no snapshot: it can miss a lock whose slot moves. An error ends it.
func (c *Client) List(ctx context.Context, pattern string) iter.Seq2[Status, error] {
	pattern = cmp.Or(pattern, "*")
	glob := protocol.QuoteGlob(c.prefix) + pattern + protocol.QuoteGlob(c.suffix)
	return func(yield func(Status, error) bool) {
		if c.isClosed() {
			yield(Status{}, ErrClosed)
			return
		}
		seen := make(map[string]bool)
		for keys, fault := range c.store.Scan(ctx, glob) {
			if ctx.Err() != nil {
				fault = &store.Fault{Err: ctx.Err()}
			}
			if fault != nil {
				yield(Status{}, failed("list", pattern, fault))
				return
			}
			var names []string
			for _, key := range keys {
				if name, ok := c.nameOf(key); ok && !seen[name] {
					seen[name] = true
					names = append(names, name)
				}
			}
			statuses, errs := c.statuses(ctx, names)
			for i, status := range statuses {
				if errs[i] != nil {
					yield(status, errs[i])
					return
				}
				isHeld := len(status.Holders) > 0 && !status.Holders[0].Foreign
				if isHeld && !yield(status, nil) {
					return
				}
			}
		}
	}
}

// statuses asks for all at once, so that the requests travel together.
func (c *Client) statuses(ctx context.Context, names []string) ([]Status, []error) {
	statuses := make([]Status, len(names))
	errs := make([]error, len(names))
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = c.key(name)
	}
	var glanced map[string]store.Snapshot
	if len(keys) > 1 && !c.isClosed() {
		glanced = c.store.Glance(ctx, keys)
	}
	var wg sync.WaitGroup
	for i, name := range names {
		if snapshot, ok := glanced[keys[i]]; ok {
			statuses[i] = statusOf(name, snapshot)
		} else {
			wg.Go(func() { statuses[i], errs[i] = c.Status(ctx, name) })
		}
	}
	wg.Wait()
	return statuses, errs
}
