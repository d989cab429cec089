package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

const (
	crowdedName       = "crowded"
	maxScriptCommands = 5000
)

// A crowd is one use of a lock by many callers, on a server of its own. A failure ends the run with a panic that
// play turns into an error.
type crowd struct {
	t      testenv.T
	ctx    context.Context
	size   int
	idle   time.Duration
	server deployment
	locks  *holdfast.Client
	// counting says that this run counts each script's commands, which slows it too much for it to be timed.
	counting bool
	figures  crowdFigures
}

type crowdFigures struct {
	commands      int
	took, longest time.Duration
	load          *background
}

// A crowdRow has the figures at both sizes.
type crowdRow struct {
	title string
	sizes [2]crowdFigures
}

var crowds = []struct {
	title string
	play  func(*crowd)
}{
	{"A release admits N readers", func(c *crowd) { c.admit(func(int) holdfast.Option { return holdfast.Shared() }) }},
	{"A release admits N holders with N/10 different limits", func(c *crowd) {
		c.admit(func(i int) holdfast.Option { return holdfast.Semaphore(c.size + i/growth) })
	}},
	{"`Status` of N readers", func(c *crowd) {
		c.actOnReaders(func() error { _, err := c.locks.Status(c.ctx, crowdedName); return err })
	}},
	{"`Revoke` of N readers", func(c *crowd) { c.actOnReaders(func() error { return c.locks.Revoke(c.ctx, crowdedName) }) }},
	{"`ForceRelease` of N readers", func(c *crowd) { c.actOnReaders(func() error { return c.locks.ForceRelease(c.ctx, crowdedName) }) }},
	{"A grant behind N dead waiters", (*crowd).passDeadWaiters},
	{"`AcquireAll` of N/10 free names, 1 ms away", (*crowd).acquireAll},
	{"N waiters behind a TTL of 1 s", func(c *crowd) { c.take(holdfast.WithTTL(time.Second)); c.queue(c.connect(), nil); c.rest() }},
	{"N waiters behind a foreign holder", func(c *crowd) {
		c.must(c.server.probes[0].Set(c.ctx, crowdedName, "foreign", 0).Err())
		c.queue(c.connect(), nil)
		c.rest()
	}},
	{"N watchers and N waiters", (*crowd).watch},
}

func measureCrowds(cfg config, progress io.Writer) (rows []crowdRow, _ error) {
	for _, kind := range crowds {
		fmt.Fprintln(progress, kind.title)
		row := crowdRow{title: kind.title}
		for i, size := range []int{cfg.waiters, growth * cfg.waiters} {
			timed, err := playCrowd(kind.play, size, cfg.idle/2, false)
			if err == nil && timed.load == nil {
				var counted crowdFigures
				counted, err = playCrowd(kind.play, size, 0, true)
				timed.commands = counted.commands
			}
			if err != nil {
				return nil, fmt.Errorf("%s, with N = %d: %w", kind.title, size, err)
			}
			row.sizes[i] = timed
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func playCrowd(play func(*crowd), size int, idle time.Duration, counting bool) (_ crowdFigures, err error) {
	var scope testenv.Scope
	defer scope.Close()
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), idle+2*patience)
	defer cancel()
	server := testenv.NewServer(&scope, "--slowlog-log-slower-than", "100", "--slowlog-max-len", "100000")
	c := &crowd{t: &scope, ctx: ctx, size: size, idle: idle, server: deployOn(&scope, oneServer, server), counting: counting}
	c.locks = c.open(c.connect())
	play(c)
	return c.figures, nil
}

func (c *crowd) must(err error) {
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

func (c *crowd) connect() *redis.Client { return c.server.servers[0].Client() }

func (c *crowd) open(rdb *redis.Client, opts ...holdfast.ClientOption) *holdfast.Client {
	locks, err := holdfast.New(rdb, opts...)
	c.must(err)
	c.t.Cleanup(func() { locks.Close() })
	return locks
}

func (c *crowd) take(opts ...holdfast.Option) *holdfast.Lease {
	lease, err := c.locks.TryAcquire(c.ctx, crowdedName, opts...)
	c.must(err)
	return lease
}

// queue returns once the whole crowd waits, and has named its subscription.
func (c *crowd) queue(rdb *redis.Client, option func(int) holdfast.Option) *errgroup.Group {
	var waiting sync.WaitGroup
	waiting.Add(c.size)
	locks := c.open(rdb, holdfast.WithObserver(func(e holdfast.Event) {
		if e.Kind == holdfast.EventWaiting || e.Kind == holdfast.EventGaveUp && !e.Contended {
			waiting.Done()
		}
	}))
	var callers errgroup.Group
	for i := range c.size {
		callers.Go(func() error {
			var opts []holdfast.Option
			if option != nil {
				opts = append(opts, option(i))
			}
			_, err := locks.Acquire(c.ctx, crowdedName, opts...)
			return err
		})
	}
	waiting.Wait()
	c.must(awaitLull(c.server, time.Duration(c.size)*200*time.Microsecond))
	return &callers
}

// step measures the scripts that do causes.
func (c *crowd) step(do func() error) {
	if c.counting {
		c.figures.commands = c.server.servers[0].BusiestScript(func() { c.must(do()) })
		return
	}
	probe := c.server.probes[0]
	c.must(probe.SlowLogReset(c.ctx).Err())
	began := time.Now()
	c.must(do())
	c.figures.took = time.Since(began)
	slow, err := probe.SlowLogGet(c.ctx, -1).Result()
	c.must(err)
	for _, call := range slow {
		c.figures.longest = max(c.figures.longest, call.Duration)
	}
}

// rest measures the load of a crowd that only waits.
func (c *crowd) rest() {
	load, err := c.server.backgroundDuring(func() { time.Sleep(c.idle) })
	c.must(err)
	c.figures.load = &load
}

func (c *crowd) admit(option func(int) holdfast.Option) {
	writer := c.take()
	callers := c.queue(c.connect(), option)
	c.step(func() error { return errors.Join(writer.Release(c.ctx), callers.Wait()) })
}

func (c *crowd) actOnReaders(act func() error) {
	c.must(inParallel(c.size, func(int) error {
		_, err := c.locks.Acquire(c.ctx, crowdedName, holdfast.Shared(), holdfast.WithTTL(time.Hour))
		return err
	}))
	c.step(act)
}

func (c *crowd) passDeadWaiters() {
	holder, rdb := c.take(), c.connect()
	callers := c.queue(rdb, nil)
	c.must(rdb.Close())
	_ = callers.Wait() // they cannot give up their places
	c.step(func() error {
		c.must(holder.Release(c.ctx))
		return c.take().Err()
	})
}

func (c *crowd) acquireAll() {
	rdb := redis.NewClient(&redis.Options{Addr: startRelay(c.t, c.server.addrs[0], addedRoundTrip)})
	defer rdb.Close()
	locks := c.open(rdb)
	names := make([]string, min(max(c.size/growth, 1), 1000))
	for i := range names {
		names[i] = fmt.Sprint("name:", i)
	}
	for range 3 { // to open the connections
		group, err := locks.AcquireAll(c.ctx, names)
		c.must(err)
		c.must(group.Release(c.ctx))
	}
	c.step(func() error { _, err := locks.AcquireAll(c.ctx, names); return err })
}

func (c *crowd) watch() {
	c.take()
	c.queue(c.connect(), nil)
	var informed sync.WaitGroup
	informed.Add(c.size)
	for range c.size {
		done := sync.OnceFunc(informed.Done)
		go func() {
			defer done()
			for range c.locks.Watch(c.ctx, crowdedName) {
				done()
			}
		}()
	}
	informed.Wait()
	c.rest()
}

func (f crowdFigures) String() string {
	if f.load != nil {
		return fmt.Sprintf("%s calls a second; server CPU %s", whole(f.load.callsPerSecond), percent(f.load.serverBusy))
	}
	return fmt.Sprintf("%s; longest script %s, %s commands", seconds(f.took.Seconds()), seconds(f.longest.Seconds()), count(f.commands))
}

func (r results) crowdTable() *table {
	t := &table{heading: "Crowds", columns: []string{"What happens", "N = " + count(r.cfg.waiters), "N = " + count(growth*r.cfg.waiters)}}
	for _, row := range r.crowds {
		t.add(row.title, row.sizes[0].String(), row.sizes[1].String())
	}
	return t
}

func crowdTargets(rows []crowdRow) []target {
	var most int
	for _, row := range rows {
		most = max(most, row.sizes[0].commands, row.sizes[1].commands)
	}
	return []target{atMost("Commands in one script", maxScriptCommands, float64(most))}
}
