package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

const (
	// growth is how much larger the second size of a scenario is.
	growth = 10
	// stageLimit ends a scene that is stuck.
	stageLimit = 3 * time.Minute
	// takers is how many calls at once set a scene up.
	takers = 4096
)

// A scenario is picked like a workload, but runs once, and tells of something other than a rate.
type scenario struct {
	name string
	play func(*stage)
}

// Those that leave a large heap come last, because it changes how often the others collect garbage.
var scenarios = []scenario{
	{"burst-link", burstOnALink},
	{"burst-cpu", burstOnASlowServer},
	{"shards", divideShards},
	{"pool-busy", sharePools},
	{"pool-idle", awaitPools},
	{"pool-search", searchPools},
	{"round-trips", countRoundTrips},
	{"once-waiters", tellOnceWaiters},
	{"quorum-waiters", awaitQuorum},
	{"command", runCommands},
	{"resume", resumePermits},
	{"list", listLocks},
	{"crowds", playCrowds},
	{"leases", holdLeases},
	{"read-leases", holdReadLeases},
	{"restart", restoreLeases},
	{"shutdown", shutDownLeases},
}

// A stage is where a scenario plays. A failure ends it with a panic, which try turns into an error.
type stage struct {
	testenv.T
	config
	*results
	ctx context.Context
}

// try plays a scene, and then stops the servers and clients that it started.
func (s *stage) try(play func(*stage)) (err error) {
	var scope testenv.Scope
	defer scope.Close()
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), stageLimit)
	defer cancel()
	play(&stage{T: &scope, config: s.config, results: s.results, ctx: ctx})
	return nil
}

func (s *stage) scene(play func(*stage)) { s.must(s.try(play)) }

func (s *stage) must(err error) {
	if err != nil {
		s.Fatalf("%v", err)
	}
}

// await fails if the group has not finished when the scene's time is up.
func (s *stage) await(what string, group *sync.WaitGroup) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-s.ctx.Done():
		s.Fatalf("timed out waiting for %s", what)
	}
}

// chosen returns those of the named contenders that take part in this run.
func (s *stage) chosen(names ...string) []contender {
	return slices.DeleteFunc(slices.Clone(everybody), func(c contender) bool {
		return !slices.Contains(names, c.name) || !slices.Contains(s.contenders, c.name)
	})
}

func (s *stage) connect(entrant contender, at endpoint) client {
	connected, err := entrant.connect(at)
	s.must(err)
	s.Cleanup(connected.close)
	return connected
}

func (s *stage) open(rdb *redis.Client, opts ...holdfast.ClientOption) *holdfast.Client {
	locks, err := holdfast.New(rdb, opts...)
	s.must(err)
	s.Cleanup(func() { locks.Close() })
	return locks
}

// behind returns a client that reaches the first server over a link.
func (s *stage) behind(way link, d deployment) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: way.to(s, d.addrs[0])})
	s.Cleanup(func() { rdb.Close() })
	return rdb
}

// openCounting returns a client that counts waiting down, once for each call that has to wait.
func (s *stage) openCounting(rdb *redis.Client, waiting *sync.WaitGroup) *holdfast.Client {
	return s.open(rdb, holdfast.WithObserver(func(e holdfast.Event) {
		if e.Kind == holdfast.EventWaiting {
			waiting.Done()
		}
	}))
}

// load returns what the servers spent in each second while fn ran.
func (s *stage) load(d deployment, fn func()) usage {
	start := time.Now()
	spent, err := d.usageDuring(func() error {
		fn()
		return nil
	})
	s.must(err)
	return spent.per(time.Since(start).Seconds())
}

// idleLoad lasts for one round of renewals. A period of another length would miscount them.
func (s *stage) idleLoad(d deployment) usage {
	return s.load(d, func() { time.Sleep(s.timed(ttl / 3)) })
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

func inParallel(n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(takers)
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

// sample reads a gauge at each interval until the returned function is called, which gives the readings.
func sample(interval time.Duration, gauge func() float64) (stop func() []float64) {
	stopped := make(chan struct{})
	result := make(chan []float64)
	go func() {
		var readings []float64
		for {
			readings = append(readings, gauge())
			select {
			case <-time.After(interval):
			case <-stopped:
				result <- readings
				return
			}
		}
	}()
	return func() []float64 {
		close(stopped)
		return <-result
	}
}
