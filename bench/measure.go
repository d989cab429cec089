package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

type results struct {
	cfg         config
	server      string
	comparisons []comparison
	leases      []heldLeases
	waiters     []queuedWaiters
	crowds      []crowdRow
	bus         []busRow
	moves       *moves
}

// A comparison is every contender's trials of one workload.
type comparison struct {
	workload
	entries []*entry
	// pings has the measured round trip of each round.
	pings []time.Duration
}

func measure(t testenv.T, cfg config, progress io.Writer) (results, error) {
	r := results{cfg: cfg, comparisons: plan(cfg)}
	deployments := map[topology]deployment{oneServer: deploy(t, oneServer)}
	for _, c := range r.comparisons {
		if _, running := deployments[c.topology]; !running {
			deployments[c.topology] = deploy(t, c.topology)
		}
	}
	var err error
	if r.server, err = deployments[oneServer].version(); err != nil {
		return r, err
	}
	for round := range cfg.rounds {
		for i := range r.comparisons {
			c := &r.comparisons[i]
			fmt.Fprintf(progress, "round %d of %d: %s\n", round+1, cfg.rounds, c.name)
			if err := c.runRound(round, deployments[c.topology], cfg); err != nil {
				return r, fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	if slices.Contains(cfg.workloads, waitersName) {
		r.waiters, err = atBothSizes(waitersName, cfg.waiters, progress, func(n int) (queuedWaiters, error) {
			return queueWaiters(deployments[oneServer], n, cfg.idle)
		})
	}
	if err == nil && slices.Contains(cfg.workloads, busName) {
		r.bus, err = measureBus(t, cfg, progress)
	}
	if err == nil && slices.Contains(cfg.workloads, crowdsName) {
		r.crowds, err = measureCrowds(cfg, progress)
	}
	if err == nil && slices.Contains(cfg.workloads, movesName) {
		r.moves, err = measureMoves(cfg, progress)
	}
	// Last, because the large heap that it leaves would change how often the others collect garbage.
	if err == nil && slices.Contains(cfg.workloads, leasesName) {
		r.leases, err = atBothSizes(leasesName, cfg.leases, progress, func(n int) (heldLeases, error) {
			return holdLeases(deployments[oneServer], contenders[0], n, cfg.hold)
		})
		if err == nil && releaseCommit != "" {
			var old heldLeases
			old, err = holdLeases(deployments[oneServer], contenders[1], growth*cfg.leases, cfg.hold)
			r.leases = append(r.leases, old)
		}
	}
	return r, err
}

func plan(cfg config) []comparison {
	var planned []comparison
	for _, w := range workloads {
		c := comparison{workload: w}
		for _, entrant := range contenders {
			if slices.Contains(cfg.contenders, entrant.name) && (!entrant.needsSharing || w.callersPerClient() > 1) {
				c.entries = append(c.entries, &entry{contender: entrant})
			}
		}
		if slices.Contains(cfg.workloads, w.name) && len(c.entries) > 0 {
			planned = append(planned, c)
		}
	}
	return planned
}

// runRound gives every contender one trial. Another goes first in each round.
func (c *comparison) runRound(round int, d deployment, cfg config) error {
	ping, err := d.roundTrip()
	if err != nil {
		return err
	}
	c.pings = append(c.pings, ping)
	for i := range c.entries {
		e := c.entries[(round+i)%len(c.entries)]
		measured, err := runTrial(c.workload, e.contender, d, cfg)
		if err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
		e.trials = append(e.trials, measured)
	}
	return nil
}

func atBothSizes[T heldLeases | queuedWaiters](name string, size int, progress io.Writer, at func(int) (T, error)) ([]T, error) {
	var both []T
	for _, n := range []int{size, growth * size} {
		fmt.Fprintln(progress, count(n), name)
		measured, err := at(n)
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", count(n), name, err)
		}
		both = append(both, measured)
	}
	return both, nil
}
