package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	leaseTakers      = 256
	goroutineSamples = 200
)

// heldLeases is what it cost one client to keep many leases.
type heldLeases struct {
	contender  string
	size, lost int
	// These are beyond the goroutines that ran before the client was made.
	usualGoroutines, peakGoroutines int
	bytesEach                       float64
	background
}

// background is the load on a server from callers that do nothing.
type background struct{ callsPerSecond, serverBusy, connections float64 }

func (d deployment) backgroundDuring(idle func()) (background, error) {
	start := time.Now()
	spent, err := d.usageDuring(func() error { idle(); return nil })
	elapsed := time.Since(start).Seconds()
	return background{spent.scriptCalls / elapsed, spent.cpuSeconds / elapsed, spent.connections}, err
}

func holdLeases(d deployment, entrant contender, size int, hold time.Duration) (heldLeases, error) {
	ctx, cancel := context.WithTimeout(context.Background(), hold+patience)
	defer cancel()
	leases := make([]mutex, size)
	bytesBefore, goroutinesBefore := liveBytes(), runtime.NumGoroutine()
	locks, err := entrant.connect(endpoint{addrs: d.addrs})
	if err != nil {
		return heldLeases{}, err
	}
	defer locks.close()
	err = inParallel(size, func(i int) error {
		leases[i] = locks.mutex(fmt.Sprint("lease:", i))
		return leases[i].acquire(ctx)
	})
	if err != nil {
		return heldLeases{}, err
	}

	held := heldLeases{contender: entrant.name, size: size}
	var goroutines []int
	held.background, err = d.backgroundDuring(func() {
		start := time.Now()
		for i := range goroutineSamples {
			time.Sleep(hold*time.Duration(i+1)/goroutineSamples - time.Since(start))
			goroutines = append(goroutines, max(runtime.NumGoroutine()-goroutinesBefore, 0))
			if i == goroutineSamples/2 {
				held.bytesEach = (liveBytes() - bytesBefore) / float64(size)
			}
		}
	})
	if err != nil {
		return heldLeases{}, err
	}
	held.usualGoroutines, held.peakGoroutines = median(goroutines), slices.Max(goroutines)
	held.lost = releaseAll(ctx, leases)
	return held, nil
}

// releaseAll counts the leases that the client knew to be lost, or that the server no longer had.
func releaseAll(ctx context.Context, leases []mutex) int {
	var lost atomic.Int64
	_ = inParallel(len(leases), func(i int) error {
		if leases[i].release(ctx) != nil {
			lost.Add(1)
		}
		return nil
	})
	return int(lost.Load())
}

func inParallel(n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(leaseTakers)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

func liveBytes() float64 {
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its items through one collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}
