package main

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-go/holdfast"
)

// The scenarios here tell what one use of a feature costs, where a rate would not.

func nothing(context.Context, *holdfast.Lease) error { return nil }

// fastest takes the shortest of a few tries, since the first loads scripts and opens connections.
func fastest(try func(number int) time.Duration) time.Duration {
	return min(try(0), try(1), try(2))
}

func (s *stage) timeOf(do func() error) time.Duration {
	began := time.Now()
	s.must(do())
	return time.Since(began)
}

// noteRoundTrips takes the time of something whose server is far away. A limit of zero sets no target.
func (s *stage) noteRoundTrips(what string, limit float64, took time.Duration) {
	trips := math.Floor(float64(took) / float64(farAway))
	s.sizes.add(what, whole(trips)+" round trips")
	if limit > 0 {
		s.note(what, atMost("Round trips", limit, trips))
	}
}

func countRoundTrips(s *stage) {
	locks := s.open(s.behind(link{delay: farAway}, deploy(s, oneServer)))
	for _, row := range []struct {
		what string
		call call
	}{
		{"`DoAll` of 10", doAll(10)(locks)},
		{"`DoAll` of 100", doAll(100)(locks)},
		{"`TxPipelined`", transact(locks)},
	} {
		s.noteRoundTrips(row.what, 2, fastest(func(int) time.Duration {
			return s.timeOf(func() error { return row.call(s.ctx, row.what, func() error { return nil }) })
		}))
	}
}

func tellOnceWaiters(s *stage) {
	for _, row := range []struct {
		waiters int
		limit   float64
	}{{s.sized(100), 5}, {s.sized(1000), 0}} {
		var waiting sync.WaitGroup
		locks := s.openCounting(s.behind(link{delay: farAway}, deploy(s, oneServer)), &waiting)
		took := fastest(func(number int) time.Duration {
			name := fmt.Sprint("job:", number)
			var waiters errgroup.Group
			var finished time.Time
			_, err := locks.Once(s.ctx, name, 0, func(context.Context, *holdfast.Lease) error {
				waiting.Add(row.waiters)
				for range row.waiters {
					waiters.Go(func() error {
						_, err := locks.Once(s.ctx, name, 0, func(context.Context, *holdfast.Lease) error { return errOverlap })
						return err
					})
				}
				s.await("the callers to wait", &waiting)
				time.Sleep(s.timed(10 * farAway)) // those that came before the client had subscribed ask once more
				finished = time.Now()
				return nil
			})
			s.must(err)
			s.must(waiters.Wait())
			return time.Since(finished)
		})
		s.noteRoundTrips(fmt.Sprintf("`Once`, until %s waiters have returned", count(row.waiters)), row.limit, took)
	}
}

// awaitQuorum leaves redsync its default pause between tries, of 50 to 250 ms.
func awaitQuorum(s *stage) {
	for _, waiters := range []int{s.sized(manyCallers / 16), s.sized(manyCallers)} {
		ours, theirs := s.idleCommands(contender{connect: connectQuorum}, waiters), s.idleCommands(quorumRedsync(), waiters)
		what := fmt.Sprintf("%d waiters of one client on a quorum, idle", waiters)
		s.sizes.add(what, fmt.Sprintf("%s commands a second; redsync %s", whole(ours), whole(theirs)))
		if waiters == s.sized(manyCallers) {
			s.note(what, atMost("Commands a second, against redsync's", theirs, ours))
		}
	}
}

func (s *stage) idleCommands(entrant contender, waiters int) (perSecond float64) {
	s.scene(func(s *stage) {
		d := deploy(s, threeServers)
		s.takeAll(s.connect(entrant, endpoint{addrs: d.addrs}), []string{crowdedName})
		locks := s.connect(entrant, endpoint{addrs: d.addrs})
		for range waiters {
			go func() { _ = locks.mutex(crowdedName).acquire(s.ctx) }() // ends with the scene
		}
		time.Sleep(s.timed(time.Second / 2))
		perSecond = s.load(d, func() { time.Sleep(s.timed(time.Second)) }).commands
	})
	return perSecond
}

func searchPools(s *stage) {
	const maxScriptCalls, jobs = 10, 20
	for _, size := range []int{10, 2 * s.sized(largePool/2)} {
		d := deploy(s, oneServer)
		names := numbered("member:", size)
		_, err := s.open(d.servers[0].Client()).AcquireAll(s.ctx, names[:size/2])
		s.must(err)
		locks := s.open(d.servers[0].Client())
		s.must(locks.DoAny(s.ctx, names, nothing))
		began := time.Now()
		spent, err := d.usageDuring(func() (err error) {
			for i := 0; i < jobs && err == nil; i++ {
				err = locks.DoAny(s.ctx, names, nothing)
			}
			return err
		})
		s.must(err)
		what, calls := fmt.Sprintf("`DoAny` of %s names, half of them held", count(size)), spent.scriptCalls/jobs
		s.sizes.add(what, fmt.Sprintf("%.1f script calls; %s", calls, seconds(time.Since(began).Seconds()/jobs)))
		s.note(what, atMost("Script calls", maxScriptCalls, calls))
	}
}

// takeMany takes a lease of each name, of which some may be the same.
func (s *stage) takeMany(locks *holdfast.Client, size int, name func(int) string, opts ...holdfast.Option) []*holdfast.Lease {
	leases := make([]*holdfast.Lease, size)
	s.must(inParallel(size, func(i int) (err error) {
		leases[i], err = locks.Acquire(s.ctx, name(i), opts...)
		return err
	}))
	return leases
}

func ownName(i int) string { return fmt.Sprint("lease:", i) }

func holdReadLeases(s *stage) {
	const maxCPU = 0.15
	for _, size := range []int{s.sized(manyLeases / growth), s.sized(manyLeases)} {
		s.scene(func(s *stage) {
			d := deploy(s, oneServer)
			s.takeMany(s.open(d.servers[0].Client()), size, ownName, holdfast.Shared())
			what, load := count(size)+" read leases on one client", s.idleLoad(d)
			s.sizes.add(what, load.String())
			s.note(what, target{"Server CPU", "at most " + percent(maxCPU), percent(load.cpuSeconds), metIf(load.cpuSeconds <= maxCPU)})
		})
	}
}

func resumePermits(s *stage) {
	for _, size := range []int{1, s.sized(largeCrowd)} {
		locks := s.open(deploy(s, oneServer).servers[0].Client(), holdfast.WithTTL(time.Hour))
		token := s.takeMany(locks, size, func(int) string { return crowdedName }, holdfast.Semaphore(size))[0].Token()
		took := fastest(func(int) time.Duration {
			return s.timeOf(func() error {
				_, err := locks.Resume(s.ctx, crowdedName, token)
				return err
			})
		})
		s.sizes.add("`Resume` of one permit of "+count(size), seconds(took.Seconds()))
	}
}

func listLocks(s *stage) {
	for _, size := range []int{s.sized(largeCrowd / 100), s.sized(largeCrowd)} {
		rdb := deploy(s, oneServer).servers[0].Client()
		locks := s.open(rdb, holdfast.WithTTL(time.Hour))
		s.takeMany(locks, size, ownName)
		ours := fastest(func(int) time.Duration {
			return s.timeOf(func() error {
				for _, err := range locks.List(s.ctx, "lease:*") {
					s.must(err)
				}
				return nil
			})
		})
		bare := fastest(func(int) time.Duration { return s.timeOf(func() error { return scanAndRead(s.ctx, rdb, "lease:*") }) })
		s.sizes.add(fmt.Sprintf("`List` of %s locks", count(size)),
			fmt.Sprintf("%s; %s as long as `SCAN` with `GET` and `PTTL`", seconds(ours.Seconds()), times(float64(ours)/float64(bare))))
	}
}

func scanAndRead(ctx context.Context, rdb *redis.Client, glob string) error {
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		keys, next, err := rdb.Scan(ctx, cursor, glob, 1000).Result()
		if err != nil {
			return err
		}
		pipe := rdb.Pipeline()
		for _, key := range keys {
			pipe.Get(ctx, key)
			pipe.PTTL(ctx, key)
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		cursor = next
	}
	return nil
}
