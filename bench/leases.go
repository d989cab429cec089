package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

const (
	manyLeases    = 100_000
	farAway       = 50 * time.Millisecond
	maxLeaseBytes = 2048
)

// holdLeases keeps the leases for longer than their TTL, so that only renewals can explain their survival.
func holdLeases(s *stage) {
	size := s.sized(manyLeases)
	what := count(size) + " leases on one client"
	for _, entrant := range s.chosen(holdfastName) {
		s.scene(func(s *stage) {
			d := deploy(s, oneServer)
			names := numbered("lease:", size)
			before := liveBytes()
			leases := s.takeAll(s.connect(entrant, endpoint{addrs: d.addrs}), names)
			load := s.load(d, func() { time.Sleep(s.timed(ttl)) })
			bytesEach := (liveBytes() - before) / float64(size)
			lost := s.countLost(d, names, leases)
			s.sizes.add(what, fmt.Sprintf("%s lost; %s bytes each; %s", count(lost), whole(bytesEach), load))
			s.judge(entrant, what, atMost("Leases lost", 0, float64(lost)), atMost("Bytes a lease", maxLeaseBytes, bytesEach))
		})
	}
}

func restoreLeases(s *stage) {
	size := s.sized(manyLeases)
	what := count(size) + " leases 50 ms away, through an empty restart"
	for _, entrant := range s.chosen(holdfastName) {
		s.scene(func(s *stage) {
			d := deploy(s, oneServer)
			window := s.shortenedTTL()
			names := numbered("lease:", size)
			others := runtime.NumGoroutine()
			locks := s.open(s.behind(link{delay: farAway}, d), holdfast.WithRecovery(window), holdfast.WithTTL(window))
			leases := s.takeAll(client{mutex: plainLocks(locks)}, names)

			d.servers[0].Restart()
			goroutines := sample(time.Millisecond, func() float64 { return float64(runtime.NumGoroutine() - others) })
			time.Sleep(window + time.Second)
			peak := slices.Max(goroutines())
			lost := s.countLost(d, names, leases)
			s.sizes.add(what, fmt.Sprintf("%s lost; %s goroutines at the peak", count(lost), whole(peak)))
			s.judge(entrant, what, atMost("Leases lost", 0, float64(lost)))
		})
	}
}

func shutDownLeases(s *stage) {
	size := s.sized(manyLeases)
	what := "`Shutdown` of " + count(size) + " calls of `Do`, 50 ms away"
	for _, entrant := range s.chosen(holdfastName) {
		s.scene(func(s *stage) {
			d := deploy(s, oneServer)
			locks := s.open(s.behind(link{delay: farAway}, d))
			names := numbered("lease:", size)
			var calls sync.WaitGroup
			s.must(inParallel(size, func(i int) error {
				began := make(chan error, 2)
				calls.Go(func() {
					began <- locks.Do(s.ctx, names[i], func(ctx context.Context, _ *holdfast.Lease) error {
						began <- nil
						<-ctx.Done()
						return nil
					})
				})
				return <-began
			}))

			start := time.Now()
			err := locks.Shutdown(s.ctx)
			took := time.Since(start)
			var left int
			for _, exists := range s.onServer(d, names) {
				left += int(exists.Val())
			}
			s.await("the calls to return", &calls)
			figures := fmt.Sprintf("%s; %s left", seconds(took.Seconds()), count(left))
			if err != nil {
				figures += "; " + err.Error()
			}
			s.sizes.add(what, figures)
			s.judge(entrant, what, atMost("Locks left", 0, float64(left)))
		})
	}
}

func (s *stage) takeAll(locks client, names []string) []mutex {
	leases := make([]mutex, len(names))
	s.must(inParallel(len(names), func(i int) error {
		leases[i] = locks.mutex(names[i])
		return leases[i].acquire(s.ctx)
	}))
	return leases
}

// countLost counts the leases that their client knows to be lost, or that the server no longer has.
func (s *stage) countLost(d deployment, names []string, leases []mutex) (lost int) {
	for i, exists := range s.onServer(d, names) {
		if exists.Val() == 0 || leases[i].(renewing).lost() {
			lost++
		}
	}
	return lost
}

func (s *stage) onServer(d deployment, names []string) []*redis.IntCmd {
	pipe := d.probes[0].Pipeline()
	answers := make([]*redis.IntCmd, len(names))
	for i, name := range names {
		answers[i] = pipe.Exists(s.ctx, name)
	}
	_, err := pipe.Exec(s.ctx)
	s.must(err)
	return answers
}
