package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A comparison is every contender's trials of one workload.
type comparison struct {
	workload
	entries []*entry
	// pings has the measured round trip of each round.
	pings []time.Duration
}

// measure goes on after a scenario has failed, so that one failure does not waste a long run.
func measure(t testenv.T, cfg config, progress io.Writer) (*results, error) {
	deployments := map[topology]deployment{oneServer: deploy(t, oneServer)}
	server, err := deployments[oneServer].version()
	if err != nil {
		return nil, err
	}
	r := newResults(cfg, server)
	for _, c := range r.comparisons {
		if _, running := deployments[c.topology]; !running {
			deployments[c.topology] = deploy(t, c.topology)
		}
	}
	began := time.Now()
	announce := func(step string) { fmt.Fprintf(progress, "%3.0f s: %s\n", time.Since(began).Seconds(), step) }

	for round := range cfg.rounds {
		for i := range r.comparisons {
			c := &r.comparisons[i]
			announce(fmt.Sprintf("round %d of %d: %s", round+1, cfg.rounds, c.name))
			if err := c.runRound(round, deployments[c.topology], cfg); err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	for _, c := range r.comparisons {
		r.note(c.title, c.targets()...)
	}

	s := &stage{config: cfg, results: r}
	var failures []error
	for _, each := range scenarios {
		if !slices.Contains(cfg.workloads, each.name) {
			continue
		}
		announce(each.name)
		if err := s.try(each.play); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", each.name, err))
		}
	}
	announce("done")
	return r, errors.Join(failures...)
}

func plan(cfg config) []comparison {
	var planned []comparison
	for _, w := range workloads {
		c := comparison{workload: w}
		for _, entrant := range w.lineup {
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
		// Or the next contender would pay for the expiry of the keys that this one has left.
		if err := d.flush(); err != nil {
			return err
		}
	}
	return nil
}
