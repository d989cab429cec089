package shards

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/retry"
)

// How a worker belongs to its group, and learns of the others.
//
// It holds the group's read lock, with its announcement in the owner's label, and watches that lock. To announce
// another list it joins anew. A worker that cannot join is no member: it keeps its names, and the others divide the
// rest among them.

const (
	// minMembership keeps a list that changes all the time from keeping the whole group busy.
	minMembership = 500 * time.Millisecond
	// spreadPerMember is the time that each member adds to that over which they come back after a failure.
	spreadPerMember = 25 * time.Millisecond
)

// An offer is the names that a worker is ready to serve: those of its list whose function does not hang.
type offer struct {
	names []string // in order
	announcement
	// replaced is closed when there is a newer offer.
	replaced chan struct{}
}

func (o *offer) has(name string) bool {
	_, found := slices.BinarySearch(o.names, name)
	return found
}

// belong keeps the worker in the group while it offers names, and otherwise beside it.
func (w *worker) belong() {
	for w.ctx.Err() == nil {
		w.mu.Lock()
		o := w.offer
		w.mu.Unlock()

		if len(o.names) == 0 {
			w.watchGroup(w.ctx, o, 0)
			continue
		}
		err := w.locks.Do(w.ctx, w.group, func(ctx context.Context, own *holdfast.Lease) error {
			w.beMember(ctx, o, own.Fence())
			return nil
		}, w.memberOptions(o)...)
		if err != nil {
			w.endUnlessPassing(err)
			_ = retry.Sleep(w.ctx, retryGap)
		}
	}
}

// memberOptions set no limit to the wait. A try would give up on a server that is only busy, and each such coming
// and going would make the whole group read its members again.
func (w *worker) memberOptions(o *offer) []holdfast.Option {
	return with(w.opts, holdfast.Shared(), holdfast.WithOwner(o.label(w.owner)), holdfast.WithWait(math.MaxInt64),
		holdfast.WithAutoRenew(true), holdfast.WithMinHold(0), holdfast.WithMaxHold(0))
}

// beMember returns when the membership is lost, or its offer has been replaced.
func (w *worker) beMember(ctx context.Context, o *offer, fence int64) {
	w.admitted.Store(true)
	w.change(func() { w.fence = fence })
	defer w.change(func() { w.fence = 0 })
	w.watchGroup(ctx, o, minMembership)
}

// watchGroup keeps the members up to date until ctx ends, or until the offer has been replaced and some time is over.
func (w *worker) watchGroup(ctx context.Context, o *offer, atLeast time.Duration) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w.goroutines.Go(func() {
		defer stop()
		_ = retry.Sleep(ctx, atLeast)
		select {
		case <-ctx.Done():
		case <-o.replaced:
		}
	})
	for ctx.Err() == nil {
		for status, err := range w.locks.Watch(ctx, w.group) {
			if err != nil {
				w.endUnlessPassing(err)
				w.change(func() { w.outOfTouch = true })
				break
			}
			w.admitted.Store(true)
			if status.Recovering > 0 {
				// Members may be missing that have yet to restore their locks. No name can be taken either, so none
				// is to be given up. Watch does not tell when the window ends, so the worker watches anew.
				w.change(func() { w.outOfTouch = true })
				break
			}
			w.change(func() { w.setMembers(status.Holders) })
		}
		// If the server failed because all were reading the group, they must not all come back at once.
		w.mu.Lock()
		spread := time.Duration(len(w.members)+1) * spreadPerMember
		w.mu.Unlock()
		_ = retry.Sleep(ctx, retryGap+rand.N(spread))
	}
}

// setMembers leaves out holders that announce nothing. Nothing says that those will serve a share. w.mu is held.
func (w *worker) setMembers(holders []holdfast.Holder) {
	var members []member
	for _, holder := range holders {
		if a, found := announcementIn(holder.Owner); found {
			members = append(members, member{holder.Fence, a})
		}
	}
	w.changedAt = time.Now()
	hasNewcomer := slices.ContainsFunc(members, func(m member) bool { return !slices.Contains(w.members, m) })
	if hasNewcomer && len(members) > 1 {
		w.letSettle(w.changedAt)
	}
	w.members, w.outOfTouch = members, false
}
