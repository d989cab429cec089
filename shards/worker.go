package shards

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/retry"
)

// retryGap is the pause after a request has failed.
const retryGap = 250 * time.Millisecond

// A worker is one call of Follow. Four goroutines share its state: they follow its list and the members (belong),
// look for free names, and shed surplus ones. Whichever of them changes the state also draws the consequences.
type worker struct {
	locks *holdfast.Client
	group string
	owner string
	fn    func(context.Context, *holdfast.Lease) error
	opts  []holdfast.Option

	ctx        context.Context
	finish     func(error) // ends ctx, and sets the result if it is the first
	result     error
	goroutines sync.WaitGroup
	admitted   atomic.Bool   // the server has taken one of its requests
	changed    chan struct{} // wakes lookForNames
	overfull   chan struct{} // wakes shedSurplus

	mu      sync.Mutex
	list    []string // in order
	offer   *offer
	fence   int64    // of its read lock on the group, or zero
	members []member // oldest first
	// outOfTouch says that the latest look at the members failed, or found the server recovering.
	outOfTouch bool
	portion    portion
	shards     []*shard // oldest first
	// membersAtChange is how many members there were when its offer last changed. It is zero once there have been
	// more, or the lists have agreed.
	membersAtChange int
	// changedAt is when names last may have come free.
	changedAt time.Time
	settling  struct{ from, until time.Time }
}

// A shard is a name that the worker owns, is asking for or is giving up.
type shard struct {
	name   string
	state  shardState
	giveUp context.CancelFunc
	// leftOver says that the worker took it as its guard, because nobody else did. It is then no surplus.
	leftOver bool
}

type shardState int

const (
	wanted  shardState = iota // it counts towards the worker's share
	leaving                   // its function has been told to stop
	hung                      // its lock is gone, and its function has still not returned
)

func newWorker(ctx context.Context, locks *holdfast.Client, group, owner string,
	fn func(context.Context, *holdfast.Lease) error, opts []holdfast.Option) *worker {
	running, cancel := context.WithCancel(ctx)
	w := &worker{
		locks: locks, group: group, owner: owner, fn: fn, opts: slices.Clone(opts), ctx: running,
		changed: make(chan struct{}, 1), overfull: make(chan struct{}, 1),
		offer: &offer{replaced: make(chan struct{})}, portion: unknownPortion(),
	}
	var finished sync.Once
	w.finish = func(err error) {
		finished.Do(func() {
			w.result = err
			cancel()
		})
	}
	return w
}

func (w *worker) run(lists <-chan []string) error {
	// A list that is there already is checked before anything is sent.
	select {
	case names := <-lists:
		w.setList(names)
	default:
	}
	w.goroutines.Go(func() { w.followList(lists) })
	w.goroutines.Go(w.belong)
	w.goroutines.Go(w.shedSurplus)
	w.lookForNames()
	w.finish(w.ctx.Err())
	w.goroutines.Wait()
	return w.result
}

func (w *worker) followList(lists <-chan []string) {
	for {
		select {
		case <-w.ctx.Done():
			return
		case names, open := <-lists:
			if !open {
				return
			}
			w.setList(names)
		}
	}
}

func (w *worker) setList(names []string) {
	list := slices.Sorted(slices.Values(names))
	if err := checkNames(w.locks, w.group, list); err != nil {
		w.finish(err)
		return
	}
	w.change(func() { w.list = list })
}

// mayPass reports whether a later try may succeed.
func (w *worker) mayPass(err error) bool {
	if err == nil || errors.Is(err, holdfast.ErrLocked) || errors.Is(err, holdfast.ErrLost) {
		return true
	}
	return retry.MayPass(err, w.admitted.Load())
}

// wasAdmitted reports whether a rejection has ended a wait that the server had taken.
func wasAdmitted(err error) bool {
	return errors.Is(err, holdfast.ErrRejected) && retry.MayPass(err, false)
}

func (w *worker) endUnlessPassing(err error) {
	turnedAway := errors.Is(err, holdfast.ErrLocked) || errors.Is(err, holdfast.ErrRecovering)
	if turnedAway || errors.Is(err, holdfast.ErrLost) || wasAdmitted(err) {
		w.admitted.Store(true)
	}
	if !w.mayPass(err) && w.ctx.Err() == nil {
		w.finish(err)
	}
}

// change edits the state, and brings all that depends on it up to date.
func (w *worker) change(edit func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
	w.reviseOffer()
	w.revisePortion()
	w.reviseKept()
	if _, excess := w.surplus(); excess > 0 {
		wake(w.overfull)
	}
	wake(w.changed)
}

func wake(sleeper chan struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}

// reviseOffer also gives up the names that are no longer on offer.
//
// A name whose function hangs is left out. The worker's list then differs from the others', so the name's guard
// takes it.
func (w *worker) reviseOffer() {
	names := w.list
	for _, s := range w.shards {
		if s.state == hung {
			names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == s.name })
		}
	}
	if slices.Equal(names, w.offer.names) {
		return
	}

	next := &offer{names: names, replaced: make(chan struct{})}
	next.digest = digestOf(names)
	for _, s := range w.shards {
		switch {
		case s.state != wanted:
		case next.has(s.name):
			next.kept++
		default:
			s.stop()
		}
	}
	w.changedAt, w.membersAtChange = time.Now(), len(w.members)
	if len(w.members) > 1 {
		w.letSettle(w.changedAt)
	}
	close(w.offer.replaced)
	w.offer = next
}

func (w *worker) revisePortion() {
	if w.outOfTouch || len(w.offer.names) == 0 {
		w.portion = unknownPortion()
		return
	}
	w.portion = portionOf(w.members, w.fence, len(w.offer.names), w.offer.digest)
}

func (s *shard) stop() {
	s.state = leaving
	s.giveUp()
}

// take tries the lock of a name, and runs fn under it. w.mu is held.
func (w *worker) take(name string, leftOver bool) {
	ctx, giveUp := context.WithCancel(w.ctx)
	s := &shard{name: name, giveUp: giveUp, leftOver: leftOver}
	w.shards = append(w.shards, s)
	w.goroutines.Go(func() {
		defer giveUp()
		served := false
		err := w.locks.Do(ctx, name, func(ctx context.Context, lease *holdfast.Lease) error {
			served = true
			w.serve(ctx, s, lease)
			return nil
		}, with(w.opts, holdfast.WithWait(0))...)
		if ctx.Err() == nil {
			w.endUnlessPassing(err)
		}
		if errors.Is(err, holdfast.ErrUnavailable) {
			_ = retry.Sleep(ctx, w.gapAfterFailure()) // or a name that is free and cannot be taken would be tried without a pause
		}
		w.change(func() {
			w.shards = slices.DeleteFunc(w.shards, func(other *shard) bool { return other == s })
			if served {
				w.changedAt = time.Now()
			}
		})
	})
}

func (w *worker) gapAfterFailure() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return max(retryGap, lookGap(time.Since(w.changedAt), len(w.offer.names)))
}

func (w *worker) serve(ctx context.Context, s *shard, lease *holdfast.Lease) {
	if ctx.Err() != nil {
		return
	}
	running, returned := context.WithCancel(context.Background())
	defer returned()
	w.goroutines.Go(func() { w.noticeHang(running, s, lease) })
	if err := w.fn(ctx, lease); lease.Err() == nil && ctx.Err() == nil {
		w.finish(err)
	}
}

// noticeHang marks a shard whose function is still running when its lock is free for others. After a forced
// release that is at once, so the function is given a tenth of the TTL in any case, as by the default grace.
func (w *worker) noticeHang(running context.Context, s *shard, lease *holdfast.Lease) {
	grace := time.Until(lease.Expiry()) / 10
	select {
	case <-running.Done():
	case <-lease.Context().Done():
		if retry.Sleep(running, max(grace, time.Until(lease.Expiry()))) == nil {
			w.change(func() { s.state = hung })
		}
	}
}
