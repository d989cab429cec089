// Package shards divides a fixed list of names, such as partitions or tenants, among the workers that are alive.
package shards

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/holdfast-go/holdfast"
)

const maxNames = 1000

// Run makes this process a worker of group, and calls fn for each of the names that it comes to own, each on a
// goroutine of its own and under the exclusive lock of that name. Every worker must give the same names: up to
// 1,000, all different. Shares differ by one at most.
//
// When a worker joins, the others give up only their surplus: fn's context ends, and the name moves once fn has
// returned. When one leaves or dies, only its names move. fn's context also ends if the lock is lost.
//
// Run rides out any outage. It returns fn's result if fn returns while it still owns its name, and otherwise when
// ctx ends, the client is closed or the server rejects a request. By then every fn has returned.
//
// The workers hold a read lock on group, so [holdfast.Client.Status] lists them, and a quorum gives
// [errors.ErrUnsupported]. opts apply to that lock and to the names.
func Run(ctx context.Context, locks *holdfast.Client, group string, names []string,
	fn func(context.Context, *holdfast.Lease) error, opts ...holdfast.Option) error {
	if err := check(locks, group, names, fn); err != nil {
		return err
	}
	running, cancel := context.WithCancel(ctx)
	w := &worker{
		locks: locks, group: group, names: slices.Clone(names), fn: fn, opts: slices.Clip(opts),
		ctx: running, changed: make(chan struct{}, 1),
	}
	var result error
	var finished sync.Once
	w.finish = func(err error) { finished.Do(func() { result = err; cancel() }) }
	w.balance()
	w.finish(ctx.Err())
	w.goroutines.Wait()
	return result
}

func check(locks *holdfast.Client, group string, names []string, fn func(context.Context, *holdfast.Lease) error) error {
	all := append([]string{group}, names...)
	switch {
	case locks == nil || fn == nil:
		return fmt.Errorf("%w: shards need a client and a function", holdfast.ErrInvalid)
	case len(names) == 0 || len(names) > maxNames:
		return fmt.Errorf("%w: there are %d names, and must be from 1 to %d", holdfast.ErrInvalid, len(names), maxNames)
	case len(slices.Compact(slices.Sorted(slices.Values(all)))) < len(all):
		return fmt.Errorf("%w: the names and the group must all differ", holdfast.ErrInvalid)
	}
	// With a context that has ended, Status checks a name and sends nothing.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for _, name := range all {
		if _, err := locks.Status(ended, name); errors.Is(err, holdfast.ErrInvalid) {
			return err
		}
	}
	return nil
}

// share is how many of the names are due to the worker of some rank. The oldest get the remainder, so that no
// share grows when a worker joins, and none shrinks when one leaves.
func share(names, workers, rank int) int {
	if rank < names%workers {
		return names/workers + 1
	}
	return names / workers
}

// passes reports whether a later try may succeed.
func passes(err error) bool {
	return !errors.Is(err, holdfast.ErrRejected) &&
		(err == nil || errors.Is(err, holdfast.ErrUnavailable) || errors.Is(err, holdfast.ErrLocked) || errors.Is(err, holdfast.ErrLost))
}
