package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
	"github.com/holdfast-go/holdfast/shards"
)

const (
	shardWorkers = 20
	// settled is how long a leader has led when it is told to go. It listens for a revocation by then.
	settled = time.Second
)

// moves say how fast work passes from one process to another. Each has a figure for every round.
type moves struct {
	names                      int
	shutdown, revocation, join []time.Duration
	mostMoved                  int
}

func measureMoves(cfg config, progress io.Writer) (*moves, error) {
	fmt.Fprintln(progress, "moving work")
	m := &moves{names: min(max(cfg.waiters, shardWorkers), 1000)}
	for range min(cfg.rounds, 5) {
		for _, play := range []func(*crowd){m.shutDown, m.revoke, m.addWorker} {
			if _, err := playCrowd(play, m.names, 0, false); err != nil {
				return nil, fmt.Errorf("moving work: %w", err)
			}
		}
	}
	return m, nil
}

// afar returns clients that are each a relay away from the server.
func (c *crowd) afar() func() *holdfast.Client {
	addr := startRelay(c.t, c.server.addrs[0], addedRoundTrip)
	return func() *holdfast.Client {
		rdb := redis.NewClient(&redis.Options{Addr: addr})
		c.t.Cleanup(func() { rdb.Close() })
		return c.open(rdb)
	}
}

// lead reports when each term begins and when it ends.
func (c *crowd) lead(locks *holdfast.Client) <-chan time.Time {
	moments := make(chan time.Time, 4)
	go func() {
		_ = locks.Lead(c.ctx, crowdedName, func(ctx context.Context, _ *holdfast.Lease) error {
			moments <- time.Now()
			<-ctx.Done()
			moments <- time.Now()
			return nil
		})
	}()
	return moments
}

func (m *moves) shutDown(c *crowd) {
	connect := c.afar()
	leader := connect()
	<-c.lead(leader)
	standby := c.lead(connect())
	time.Sleep(settled)
	began := time.Now()
	c.must(leader.Shutdown(c.ctx))
	m.shutdown = append(m.shutdown, (<-standby).Sub(began))
}

func (m *moves) revoke(c *crowd) {
	connect := c.afar()
	term, operator := c.lead(connect()), connect()
	<-term
	_, err := operator.Status(c.ctx, crowdedName) // to open a connection
	c.must(err)
	time.Sleep(settled)
	began := time.Now()
	c.must(operator.Revoke(c.ctx, crowdedName))
	m.revocation = append(m.revocation, (<-term).Sub(began))
}

func (m *moves) addWorker(c *crowd) {
	names := make([]string, m.names)
	for i := range names {
		names[i] = fmt.Sprint("shard:", i)
	}
	var starts atomic.Int64
	var owned [shardWorkers]atomic.Int64
	start := func(worker int) {
		locks := c.open(c.connect())
		go func() {
			_ = shards.Run(c.ctx, locks, "workers", names, func(ctx context.Context, _ *holdfast.Lease) error {
				starts.Add(1)
				owned[worker].Add(1)
				defer owned[worker].Add(-1)
				<-ctx.Done()
				return nil
			})
		}()
	}
	awaitEven := func(workers int) {
		testenv.Eventually(c.t, "an even division", func() bool {
			counts, total := make([]int64, workers), 0
			for i := range counts {
				counts[i] = owned[i].Load()
				total += int(counts[i])
			}
			return total == len(names) && slices.Max(counts)-slices.Min(counts) <= 1 && slices.Min(counts) > 0
		})
	}
	for worker := range shardWorkers - 1 {
		start(worker)
	}
	awaitEven(shardWorkers - 1)
	time.Sleep(settled)
	before, began := starts.Load(), time.Now()
	start(shardWorkers - 1)
	awaitEven(shardWorkers)
	m.join = append(m.join, time.Since(began))
	time.Sleep(settled) // for any further move to show
	m.mostMoved = max(m.mostMoved, int(starts.Load()-before))
}

func (m *moves) targets() []target {
	within := func(what string, limit time.Duration, rounds []time.Duration) target {
		return target{what, "at most " + seconds(limit.Seconds()), seconds(median(rounds).Seconds()), metIf(median(rounds) <= limit)}
	}
	return []target{
		within("From `Shutdown` to the next leader, 1 ms away", 5*addedRoundTrip, m.shutdown),
		within("From `Revoke` to the holder's stop, 1 ms away", 5*addedRoundTrip, m.revocation),
		within(fmt.Sprintf("From the join of worker %d to %s even shards", shardWorkers, count(m.names)), 2*time.Second, m.join),
		atMost("Shards that moved for that", float64(m.names/shardWorkers), float64(m.mostMoved)),
	}
}
