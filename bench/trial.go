package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// patience is how long past its end a measurement may run before it counts as stuck.
	patience = time.Minute
	// strandedAfter is how long after the last other caller has finished a waiter counts as stranded.
	strandedAfter = time.Second
)

var (
	errOverlap  = errors.New("two callers held one name")
	errStranded = errors.New("a waiter was never woken")
)

// A trial is what one contender did in one round of one workload. Times are in seconds.
type trial struct {
	rate, medianWait, p99Wait, fairness float64
	// work and pause are the means of what they really took.
	work, pause float64
	// These are for each acquire-release pair.
	roundTrips, serverCPU, allocations, commands, bytes float64
	stranded                                            int
}

// A witness sees every holder of one name.
type witness struct{ holders atomic.Int32 }

// hold is called after a grant and returns before its release.
func (w *witness) hold(work func()) error {
	defer w.holders.Add(-1)
	if w.holders.Add(1) > 1 {
		return errOverlap
	}
	work()
	return nil
}

type caller struct {
	locks   client
	witness *witness
	name    string
	used    int

	waits          []time.Duration
	worked, paused time.Duration
	stranded       bool
}

func newCaller(locks client, name string, seen *witness) *caller {
	return &caller{locks: locks, witness: seen, name: name}
}

// loop finishes the pair that it has begun, so that the wait of a starved caller is counted too.
func (c *caller) loop(ctx context.Context, w workload, end time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, end.Add(patience))
	defer cancel()
	c.waits, c.worked, c.paused = c.waits[:0], 0, 0
	var asked time.Time
	work := func() error {
		waited := time.Since(asked)
		c.waits = append(c.waits, waited)
		err := c.witness.hold(w.doWork)
		if w.work > 0 {
			c.worked += time.Since(asked) - waited
		}
		return err
	}
	for asked = time.Now(); len(c.waits) == 0 || asked.Before(end); asked = time.Now() {
		if err := c.pair(ctx, w, work); err != nil {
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

// pair has a context of its own that can be cancelled, as a service's request has.
func (c *caller) pair(ctx context.Context, w workload, work func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	name := c.name
	if !w.contended && !w.keepsName {
		c.used++
		name += ":" + strconv.Itoa(c.used)
	}
	if c.locks.call != nil {
		return c.locks.call(ctx, name, work)
	}
	lock := c.locks.mutex(name)
	if err := lock.acquire(ctx); err != nil {
		return fmt.Errorf("acquiring: %w", err)
	}
	if err := work(); err != nil {
		return err
	}
	if err := lock.release(ctx); err != nil {
		return fmt.Errorf("releasing: %w", err)
	}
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
			callers[i] = newCaller(current, "lock", &shared)
		} else {
			callers[i] = newCaller(current, fmt.Sprint("lock:", i), new(witness))
		}
	}

	// One caller loads the scripts, since all at once would fill a narrow link for seconds. The warm-up opens connections.
	duration := cfg.duration * time.Duration(max(w.stretch, 1))
	if _, err := drive(w, entrant, callers[:1], 0); err != nil {
		return trial{}, err
	}
	if _, err := drive(w, entrant, callers, duration/5); err != nil {
		return trial{}, err
	}
	var elapsed time.Duration
	var before, after runtime.MemStats
	runtime.GC()
	spent, err := d.usageDuring(func() (err error) {
		runtime.ReadMemStats(&before)
		elapsed, err = drive(w, entrant, callers, duration)
		runtime.ReadMemStats(&after)
		return err
	})
	if err != nil {
		return trial{}, err
	}
	return summarize(callers, elapsed, spent, after.Mallocs-before.Mallocs), nil
}

// drive returns the time up to the end of the last pair.
func drive(w workload, entrant contender, callers []*caller, duration time.Duration) (time.Duration, error) {
	ctx, abandon := context.WithCancelCause(context.Background())
	defer abandon(nil)
	lull := time.AfterFunc(math.MaxInt64, func() { abandon(errStranded) })
	defer lull.Stop()
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	finishes := make([]time.Duration, len(callers))
	for i, c := range callers {
		group.Go(func() error {
			err := c.loop(ctx, w, start.Add(duration))
			if c.stranded = err != nil && errors.Is(context.Cause(ctx), errStranded); c.stranded {
				return nil
			}
			finishes[i] = time.Since(start)
			if entrant.strandsWaiters && w.contended {
				lull.Reset(strandedAfter)
			}
			return err
		})
	}
	err := group.Wait()
	return slices.Max(finishes), err
}

func summarize(callers []*caller, elapsed time.Duration, spent usage, allocations uint64) trial {
	var waits []time.Duration
	var grants []float64
	var worked, paused time.Duration
	var stranded int
	for _, c := range callers {
		waits = append(waits, c.waits...)
		grants = append(grants, float64(len(c.waits)))
		worked += c.worked
		paused += c.paused
		if c.stranded {
			stranded++
		}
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
		commands:    spent.commands / pairs,
		bytes:       (spent.bytesIn + spent.bytesOut) / pairs,
		stranded:    stranded,
	}
}
