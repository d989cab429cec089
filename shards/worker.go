package shards

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast"
)

const (
	// A worker that is short of its share looks for free names this often at first, and ever less often.
	minLookGap, maxLookGap = 25 * time.Millisecond, time.Second
	// lookAtOnce is how many names it reads in one go.
	lookAtOnce = 128
	rejoinGap  = 250 * time.Millisecond
)

// A worker is one call of Run.
type worker struct {
	locks *holdfast.Client
	group string
	names []string
	fn    func(context.Context, *holdfast.Lease) error
	opts  []holdfast.Option

	ctx        context.Context
	finish     func(error) // ends ctx, and sets the result if it is the first
	goroutines sync.WaitGroup
	changed    chan struct{}

	mu      sync.Mutex
	fence   int64   // of its read lock on the group
	members []int64 // the fences of all, oldest first
	shards  []*shard
}

// A shard is a name that the worker owns, is asking for or is giving up.
type shard struct {
	name    string
	giveUp  context.CancelFunc
	leaving bool
}

func (w *worker) change(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// balance keeps the worker at its share until the run ends.
func (w *worker) balance() {
	w.goroutines.Go(w.belong)
	for gap := minLookGap; w.ctx.Err() == nil; {
		var again <-chan time.Time
		if missing, others := w.shedSurplus(); missing > 0 {
			w.takeFree(missing, others)
			again = time.After(gap)
		}
		select {
		case <-w.ctx.Done():
		case <-again:
			gap = min(2*gap, maxLookGap)
		case <-w.changed:
			gap = minLookGap
		}
	}
}

// belong holds the read lock on the group, and takes it again whenever it is lost.
func (w *worker) belong() {
	opts := append(w.opts, holdfast.Shared(), holdfast.WithWait(0), holdfast.WithAutoRenew(true), holdfast.WithMinHold(0), holdfast.WithMaxHold(0))
	for w.ctx.Err() == nil {
		if err := w.locks.Do(w.ctx, w.group, w.followMembers, opts...); !passes(err) && w.ctx.Err() == nil {
			w.finish(err)
		}
		select {
		case <-w.ctx.Done():
		case <-time.After(rejoinGap):
		}
	}
}

func (w *worker) followMembers(ctx context.Context, own *holdfast.Lease) error {
	defer w.change(func() { w.members = nil })
	for status, err := range w.locks.Watch(ctx, w.group) {
		if !passes(err) {
			return err
		}
		w.change(func() {
			w.fence, w.members = own.Fence(), nil
			for _, holder := range status.Holders {
				w.members = append(w.members, holder.Fence)
			}
		})
	}
	return context.Cause(ctx)
}

// shedSurplus gives up the newest names beyond the worker's share. If it is short, it returns by how many, and
// the names that it could take. While it does not know its share it keeps what it has.
func (w *worker) shedSurplus() (missing int, others []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	rank := slices.Index(w.members, w.fence)
	if rank < 0 {
		return 0, nil
	}
	missing = share(len(w.names), len(w.members), rank)
	own := make(map[string]bool)
	for _, s := range w.shards {
		if own[s.name] = true; s.leaving {
			continue
		}
		if missing--; missing < 0 {
			s.leaving = true
			s.giveUp()
		}
	}
	return missing, slices.DeleteFunc(slices.Clone(w.names), func(name string) bool { return own[name] })
}

// takeFree asks for up to count of the names that nobody holds. The order is random, so that workers part ways.
func (w *worker) takeFree(count int, names []string) {
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for chunk := range slices.Chunk(names, lookAtOnce) {
		for _, name := range w.free(chunk) {
			w.own(name)
			if count--; count == 0 {
				return
			}
		}
	}
}

func (w *worker) free(names []string) (free []string) {
	ctx, cancel := context.WithTimeout(w.ctx, maxLookGap) // a cluster node that is down must not hold up the rest
	defer cancel()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, name := range names {
		wg.Go(func() {
			status, err := w.locks.Status(ctx, name)
			mu.Lock()
			defer mu.Unlock()
			if errors.Is(err, holdfast.ErrRejected) {
				w.finish(err)
			} else if err == nil && len(status.Holders) == 0 && status.Recovering == 0 {
				free = append(free, name)
			}
		})
	}
	wg.Wait()
	return free
}

// own tries the lock, and runs fn under it.
func (w *worker) own(name string) {
	ctx, giveUp := context.WithCancel(w.ctx)
	s := &shard{name: name, giveUp: giveUp}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shards = append(w.shards, s)
	w.goroutines.Go(func() {
		defer giveUp()
		if err := w.locks.Do(ctx, name, w.work, append(w.opts, holdfast.WithWait(0))...); !passes(err) && ctx.Err() == nil {
			w.finish(err)
		} else if errors.Is(err, holdfast.ErrUnavailable) {
			select { // or a name that can be read and not taken would be tried without a pause
			case <-ctx.Done():
			case <-time.After(rejoinGap):
			}
		}
		w.change(func() { w.shards = slices.DeleteFunc(w.shards, func(other *shard) bool { return other == s }) })
	})
}

func (w *worker) work(ctx context.Context, lease *holdfast.Lease) error {
	if lease.Mode() != holdfast.ModeExclusive {
		return fmt.Errorf("%w: shards are exclusive locks", holdfast.ErrInvalid)
	}
	if ctx.Err() != nil {
		return nil
	}
	if err := w.fn(ctx, lease); lease.Err() == nil && ctx.Err() == nil {
		w.finish(err)
	}
	return nil
}
