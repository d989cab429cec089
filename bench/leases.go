package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-go/holdfast"
)

const (
	leaseTakers      = 256
	goroutineSamples = 200
)

// heldLeases is what it cost one client to keep many leases.
type heldLeases struct {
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

func holdLeases(d deployment, size int, hold time.Duration) (heldLeases, error) {
	ctx, cancel := context.WithTimeout(context.Background(), hold+patience)
	defer cancel()
	leases := make([]*holdfast.Lease, size)
	bytesBefore, goroutinesBefore := liveBytes(), runtime.NumGoroutine()
	locks, closeAll, err := openHoldfast(d.addrs)
	if err != nil {
		return heldLeases{}, err
	}
	defer closeAll()
	err = inParallel(size, func(i int) (err error) {
		leases[i], err = locks.Acquire(ctx, fmt.Sprint("lease:", i))
		return err
	})
	if err != nil {
		return heldLeases{}, err
	}

	held := heldLeases{size: size}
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
	held.lost, err = releaseAll(ctx, leases)
	return held, err
}

// releaseAll counts the leases that the client knew to be lost, or that the server no longer had.
func releaseAll(ctx context.Context, leases []*holdfast.Lease) (int, error) {
	var lost atomic.Int64
	err := inParallel(len(leases), func(i int) error {
		err := leases[i].Release(ctx)
		if errors.Is(err, holdfast.ErrLost) {
			lost.Add(1)
			return nil
		}
		return err
	})
	return int(lost.Load()), err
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
