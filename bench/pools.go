package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

const (
	largePool    = 1000
	maxPoolBytes = 100e6

	busyPool       = 100
	jobTime        = 100 * time.Millisecond
	busyTime       = 3 * time.Second
	maxCallsPerJob = 20
)

func awaitPools(s *stage) {
	for _, size := range []int{s.sized(largePool / growth), s.sized(largePool)} {
		s.scene(func(s *stage) { awaitPool(s, size) })
	}
}

// awaitPool has as many callers as names wait for a pool that another client holds.
func awaitPool(s *stage, size int) {
	d := deploy(s, oneServer)
	names := numbered("member:", size)
	_, err := s.open(d.servers[0].Client()).AcquireAll(s.ctx, names)
	s.must(err)

	before := liveBytes()
	var waiting sync.WaitGroup
	waiting.Add(size)
	locks := s.openCounting(d.servers[0].Client(), &waiting)
	for range size {
		go func() { _, _ = locks.AcquireAny(s.ctx, names) }() // ends with the scene
	}
	// The unrelated caller starts at once, so that it also meets the arrival of the crowd.
	unrelated := newCaller(client{mutex: plainLocks(locks)}, "unrelated", new(witness))
	_, err = drive(workload{pause: 10 * time.Millisecond}, contender{}, []*caller{unrelated}, s.timed(ttl/3))
	s.must(err)
	s.await("the callers to wait", &waiting)
	bytes := liveBytes() - before

	what := fmt.Sprintf("%s callers wait for a pool of %[1]s", count(size))
	longest := quantile(unrelated.waits, 1)
	s.sizes.add(what, fmt.Sprintf("%s; other calls on the client take %s, and %s at most",
		megabytes(bytes), seconds(median(unrelated.waits).Seconds()), seconds(longest.Seconds())))
	s.note(what,
		target{"Memory", "under " + megabytes(maxPoolBytes), megabytes(bytes), metIf(bytes < maxPoolBytes)},
		within("Longest unrelated call", callDeadline, longest),
	)
}

func sharePools(s *stage) {
	for _, size := range []int{s.sized(busyPool / growth), s.sized(busyPool)} {
		for _, clients := range []int{1, 10} {
			s.scene(func(s *stage) { sharePool(s, size, clients) })
		}
	}
}

// sharePool has twice as many callers as names do one job after another.
func sharePool(s *stage, size, clients int) {
	d := deploy(s, oneServer)
	names := numbered("member:", size)
	witnesses := map[string]*witness{}
	for _, name := range names {
		witnesses[name] = new(witness)
	}
	var jobs, worked atomic.Int64
	job := func(_ context.Context, lease *holdfast.Lease) error {
		began := time.Now()
		// The jobs differ in length, or they would all end together.
		length := jobTime/2 + rand.N(jobTime)
		err := witnesses[lease.Name()].hold(func() { time.Sleep(length) })
		jobs.Add(1)
		worked.Add(int64(time.Since(began)))
		return err
	}

	var locks []*holdfast.Client
	for range clients {
		locks = append(locks, s.open(d.servers[0].Client()))
	}
	var over atomic.Bool
	var callers errgroup.Group
	for i := range 2 * size {
		callers.Go(func() (err error) {
			for err == nil && !over.Load() {
				err = locks[i%clients].DoAny(s.ctx, names, job)
			}
			return err
		})
	}
	time.Sleep(s.timed(busyTime) / 3)
	jobs.Store(0)
	worked.Store(0)
	began := time.Now()
	load := s.load(d, func() {
		time.Sleep(s.timed(busyTime))
		testenv.Eventually(s, "a job", func() bool { return jobs.Load() > 0 })
	})
	elapsed := time.Since(began).Seconds()
	callsPerJob := load.scriptCalls * elapsed / float64(jobs.Load())
	// Jobs of these lengths would have filled every name all the time, had a hand-off taken none.
	share := time.Duration(worked.Load()).Seconds() / (float64(size) * elapsed)
	over.Store(true)
	s.must(callers.Wait())

	what := fmt.Sprintf("A pool of %d with %d busy callers; clients: %d", size, 2*size, clients)
	s.sizes.add(what, fmt.Sprintf("%.1f script calls a job; %s of the possible jobs", callsPerJob, percent(share)))
	s.note(what, atMost("Script calls a job", maxCallsPerJob, callsPerJob), atLeastShare("Of the possible jobs", 0.9, share))
}
