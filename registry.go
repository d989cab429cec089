package holdfast

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/leftover"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
)

// A registry knows all that a client has under way: for Shutdown, for handles that share a token, and for a machine
// that wakes. It is the [owner] of the client's leases.
type registry struct {
	// tasks are what Close waits for: waiters, the undoing of their requests, and subscriptions.
	tasks tasks.Group
	// work is what Shutdown waits for: calls for locks, leases, and the functions that run under them.
	work tasks.Group
	// leftovers are the locks that it waits for too, and that no lease holds.
	leftovers leftover.Set
	// sharedEndings counts the times that the handles of some grant were ended. One that is being resumed is not among them.
	sharedEndings atomic.Int64

	// open ends, under mu, when the client starts to refuse calls.
	open   context.Context
	refuse context.CancelFunc

	mu     sync.Mutex
	leases map[string][]*Lease // by id
	// young are the leases that are not in that map yet, and untimed those that are but have no timer.
	young, untimed []*Lease
	// watchingClock says that a call of checkClock is pending.
	watchingClock bool
}

// track counts a lease among the client's work, from its start until it is lost or its release is over.
func (r *registry) track(lease *Lease, isYoung bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed() {
		return false
	}
	if isYoung {
		r.young = append(r.young, lease)
		lease.youngAt = len(r.young)
	} else {
		r.indexYoung()
		r.index(lease)
	}
	r.work.Begin()
	if !r.watchingClock {
		r.watchingClock = true
		r.checkClockLater(time.Now())
	}
	return true
}

// index and indexYoung are called with r.mu held.
func (r *registry) index(lease *Lease) {
	if r.leases == nil {
		r.leases = make(map[string][]*Lease)
	}
	handles := r.leases[lease.token.ID]
	for _, other := range handles {
		other.sibling.Store(true) // however its token came to be known
	}
	if handles == nil {
		r.leases[lease.token.ID] = lease.alone[:]
	} else {
		r.leases[lease.token.ID] = slices.Concat(handles, lease.alone[:])
	}
}

func (r *registry) indexYoung() {
	for _, lease := range r.young {
		lease.youngAt = 0
		r.index(lease)
	}
	r.untimed = append(r.untimed, r.young...)
	r.young = slices.Delete(r.young, 0, len(r.young))
}

func (r *registry) untrack(lease *Lease, mayBeLeft bool) {
	if mayBeLeft {
		// Before the lease stops counting as work, so that Shutdown always sees one of the two.
		r.leftovers.Add(lease.claim, lease.grant())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if lease.youngAt > 0 {
		last := r.young[len(r.young)-1]
		r.young[lease.youngAt-1], last.youngAt = last, lease.youngAt
		r.young = slices.Delete(r.young, len(r.young)-1, len(r.young))
		lease.youngAt = 0
		r.work.End()
		return
	}
	handles := r.leases[lease.token.ID]
	at := slices.Index(handles, lease)
	switch {
	case at < 0:
		return
	case len(handles) == 1:
		delete(r.leases, lease.token.ID)
	default:
		r.leases[lease.token.ID] = slices.Delete(handles, at, at+1)
	}
	r.work.End()
}

func (r *registry) disown(lease *Lease) {
	r.untrack(lease, false)
	r.leftovers.Remove(lease.grant())
}

func (r *registry) trackedLeases() []*Lease {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.indexYoung()
	return slices.Concat(slices.Collect(maps.Values(r.leases))...)
}

// handlesOf returns the client's leases on one grant.
func (r *registry) handlesOf(grant leftover.Grant) (handles []*Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.indexYoung()
	for _, lease := range r.leases[grant.ID] {
		if lease.grant() == grant {
			handles = append(handles, lease)
		}
	}
	return handles
}

// endGrant tells the server of a release, by [store.Claim.End]. The grant's other handles on this client end first, and
// so does one that is resumed meanwhile.
func (r *registry) endGrant(claim store.Claim, grant leftover.Grant, ending store.Ending) (store.Standing, *store.Fault) {
	if ending.Handles != store.OneHandle {
		r.endHandles(grant)
		defer r.endHandles(grant)
	}
	return r.leftovers.End(claim, grant, ending)
}

func (r *registry) endHandles(grant leftover.Grant) {
	r.sharedEndings.Add(1)
	if handles := r.handlesOf(grant); len(handles) > 0 {
		loseAll(handles, lost(grant.Name, "it was released by its token, or through another handle"), store.Gone)
	}
}

// workContext returns the context of a function that is to run under the leases.
func (r *registry) workContext(parent context.Context, leases []*Lease) *leaseContext {
	work := newLeaseContext(parent, leases, true)
	// Shutdown closes the client and then looks at the followers, so either it finds this one or this sees it.
	if r.isClosed() {
		work.cancel(ErrClosed)
	}
	return work
}

func (r *registry) awaitNoLocks(ctx context.Context) error {
	const firstRetryGap, maxRetryGap = 50 * time.Millisecond, time.Second
	for gap := firstRetryGap; ; gap = min(2*gap, maxRetryGap) {
		// In this order, since work that ends may add to the leftovers.
		isWorking := r.work.Busy()
		left, progress := r.leftovers.Count()
		if isWorking {
			progress = r.work.Idle()
		}
		switch {
		case !isWorking && left == 0:
			return nil
		case ctx.Err() != nil:
			left += len(r.trackedLeases())
			return newError(fmt.Sprintf("the shutdown was cut short (%v); locks that may be left: %d", ctx.Err(), left), ctx.Err())
		}

		r.leftovers.Retry(&r.tasks)
		select {
		case <-progress:
		case <-time.After(gap):
		case <-ctx.Done():
		}
	}
}

func (r *registry) refuseCalls() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refuse()
}

func (r *registry) isClosed() bool { return r.open.Err() != nil }

func (r *registry) checkClockLater(from time.Time) {
	time.AfterFunc(clockCheckGap, func() {
		now := time.Now()
		r.checkClock(now, now.Round(0).Sub(from.Round(0))-now.Sub(from))
	})
}

// checkClock is told how far the wall clock has run ahead of the monotonic one since the last check.
func (r *registry) checkClock(now time.Time, slept time.Duration) {
	if slept > time.Millisecond {
		for _, lease := range r.trackedLeases() {
			go lease.tick() // its observers may take their time
		}
	}
	r.mu.Lock()
	r.indexYoung()
	untimed := r.untimed
	r.untimed = nil
	r.watchingClock = len(r.leases) > 0
	if r.watchingClock {
		r.checkClockLater(now)
	}
	r.mu.Unlock()
	for _, lease := range untimed {
		lease.mu.Lock()
		lease.schedule()
		lease.mu.Unlock()
	}
}
