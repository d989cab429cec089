package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-go/holdfast"
)

const queueName = "queue"

// queuedWaiters is what it cost to have many callers of one client wait for one name.
type queuedWaiters struct {
	size                       int
	medianHandOff, meanHandOff time.Duration
	background
}

func queueWaiters(d deployment, size int, idle time.Duration) (queuedWaiters, error) {
	ctx, cancel := context.WithTimeout(context.Background(), idle+2*patience)
	defer cancel()
	queued := make(chan struct{}, size)
	locks, closeAll, err := openHoldfast(d.addrs, holdfast.WithObserver(func(e holdfast.Event) {
		if e.Kind == holdfast.EventWaiting {
			queued <- struct{}{}
		}
	}))
	if err != nil {
		return queuedWaiters{}, err
	}
	defer closeAll()
	first, err := locks.TryAcquire(ctx, queueName)
	if err != nil {
		return queuedWaiters{}, err
	}

	var seen witness
	grants := make(chan time.Time, size)
	group, ctx := errgroup.WithContext(ctx)
	for range size {
		group.Go(func() error {
			return locks.Do(ctx, queueName, func(context.Context, *holdfast.Lease) error {
				grants <- time.Now()
				if first.Err() == nil {
					return errOverlap
				}
				return seen.hold(0)
			})
		})
	}
	for range size {
		select {
		case <-queued:
		case <-ctx.Done():
			return queuedWaiters{}, context.Cause(ctx)
		}
	}
	// Waiters that came before the client had subscribed ask once more, which is no part of idling.
	if err := awaitLull(d, ttl/6); err != nil {
		return queuedWaiters{}, err
	}
	load, err := d.backgroundDuring(func() { time.Sleep(idle) })
	if err != nil {
		return queuedWaiters{}, err
	}

	start := time.Now()
	group.Go(func() error { return first.Release(ctx) })
	if err := group.Wait(); err != nil {
		return queuedWaiters{}, err
	}
	handOffs := make([]time.Duration, size)
	last := start
	for i := range handOffs {
		granted := <-grants
		handOffs[i], last = granted.Sub(last), granted
	}
	return queuedWaiters{size, median(handOffs), last.Sub(start) / time.Duration(size), load}, nil
}

// awaitLull returns once the server has had a moment without calls. It gives up waiting after limit,
// because calls that never stop are a result to report.
func awaitLull(d deployment, limit time.Duration) error {
	for start := time.Now(); time.Since(start) < limit; {
		load, err := d.backgroundDuring(func() { time.Sleep(100 * time.Millisecond) })
		if err != nil || load.callsPerSecond == 0 {
			return err
		}
	}
	return nil
}
