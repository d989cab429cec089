package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// patience is how long past its end a measurement may run before it counts as stuck.
const patience = time.Minute

var errOverlap = errors.New("two callers held one name")

// A trial is what one contender did in one round of one workload. Times are in seconds.
type trial struct {
	rate, medianWait, p99Wait, fairness float64
	// work and pause are the means of what they really took.
	work, pause float64
	// These are for each acquire-release pair.
	roundTrips, serverCPU, allocations float64
}

// A witness sees every holder of one name.
type witness struct{ holders atomic.Int32 }

// hold is called after a grant and returns before its release.
func (w *witness) hold(work time.Duration) error {
	defer w.holders.Add(-1)
	if w.holders.Add(1) > 1 {
		return errOverlap
	}
	if work > 0 {
		spin(work)
	}
	return nil
}

type caller struct {
	mutex   mutex
	witness *witness

	waits          []time.Duration
	worked, paused time.Duration
}

// loop finishes the pair that it has begun, so that the wait of a starved caller is counted too.
func (c *caller) loop(ctx context.Context, w workload, end time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, end.Add(patience))
	defer cancel()
	c.waits, c.worked, c.paused = c.waits[:0], 0, 0
	for asked := time.Now(); len(c.waits) == 0 || asked.Before(end); asked = time.Now() {
		if err := c.pair(ctx, w, asked); err != nil {
			return err
		}
		if w.pause > 0 {
			released := time.Now()
			time.Sleep(w.pause)
			c.paused += time.Since(released)
		}
	}
	return nil
}

func (c *caller) pair(ctx context.Context, w workload, asked time.Time) error {
	if err := c.mutex.acquire(ctx); err != nil {
		return fmt.Errorf("acquiring: %w", err)
	}
	waited := time.Since(asked)
	if err := c.witness.hold(w.work); err != nil {
		return err
	}
	if w.work > 0 {
		c.worked += time.Since(asked) - waited
	}
	if err := c.mutex.release(ctx); err != nil {
		return fmt.Errorf("releasing: %w", err)
	}
	c.waits = append(c.waits, waited)
	return nil
}

func runTrial(w workload, entrant contender, d deployment, cfg config) (trial, error) {
	at := endpoint{addrs: d.addrs, poolSize: cmp.Or(cfg.poolSize, w.callersPerClient())}
	callers := make([]*caller, w.callers)
	var current client
	var shared witness
	for i := range callers {
		if i%w.callersPerClient() == 0 {
			var err error
			if current, err = entrant.connect(at); err != nil {
				return trial{}, err
			}
			defer current.close()
		}
		if w.contended {
			callers[i] = &caller{mutex: current.mutex("lock"), witness: &shared}
		} else {
			callers[i] = &caller{mutex: current.mutex(fmt.Sprint("lock:", i)), witness: new(witness)}
		}
	}

	// The warm-up opens connections and loads scripts.
	if err := drive(w, callers, cfg.duration/5); err != nil {
		return trial{}, err
	}
	var elapsed time.Duration
	var before, after runtime.MemStats
	runtime.GC()
	spent, err := d.usageDuring(func() error {
		runtime.ReadMemStats(&before)
		start := time.Now()
		err := drive(w, callers, cfg.duration)
		elapsed = time.Since(start)
		runtime.ReadMemStats(&after)
		return err
	})
	if err != nil {
		return trial{}, err
	}
	return summarize(callers, elapsed, spent, after.Mallocs-before.Mallocs), nil
}

func drive(w workload, callers []*caller, duration time.Duration) error {
	group, ctx := errgroup.WithContext(context.Background())
	end := time.Now().Add(duration)
	for _, c := range callers {
		group.Go(func() error { return c.loop(ctx, w, end) })
	}
	return group.Wait()
}

func summarize(callers []*caller, elapsed time.Duration, spent usage, allocations uint64) trial {
	var waits []time.Duration
	var grants []float64
	var worked, paused time.Duration
	for _, c := range callers {
		waits = append(waits, c.waits...)
		grants = append(grants, float64(len(c.waits)))
		worked += c.worked
		paused += c.paused
	}
	pairs := float64(len(waits))
	return trial{
		rate:        pairs / elapsed.Seconds(),
		medianWait:  median(waits).Seconds(),
		p99Wait:     quantile(waits, 0.99).Seconds(),
		fairness:    jain(grants),
		work:        worked.Seconds() / pairs,
		pause:       paused.Seconds() / pairs,
		roundTrips:  spent.reads / pairs,
		serverCPU:   spent.cpuSeconds / pairs,
		allocations: float64(allocations) / pairs,
	}
}
