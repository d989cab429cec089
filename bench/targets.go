package main

import (
	"fmt"
	"math"
	"slices"
)

const (
	maxLeaseBytes = 2048
	// maxHandOffGrowth is how much slower a hand-off may get in a queue ten times as long and still count as flat.
	maxHandOffGrowth = 1.5
	// maxConnections and maxGoroutines are the same at any size.
	maxConnections = 32
	maxGoroutines  = 100
)

type verdict string

const (
	met      verdict = "met"
	missed   verdict = "**missed**"
	noTarget verdict = "no target"
)

func metIf(holds bool) verdict {
	if holds {
		return met
	}
	return missed
}

// A target is one line of judgement on holdfast. Those whose contenders did not run are left out.
type target struct {
	what, wanted, measured string
	verdict                verdict
}

// distinctTargets judges against the peers as they are ordinarily used, and on go-redis's experimental AutoPipeline.
func distinctTargets(c comparison) []target {
	ordinary := c.bestAmong(rate, func(e *entry) bool { return !e.needsSharing })
	pipelined := c.bestAmong(rate, func(e *entry) bool { return e.needsSharing })
	return slices.Concat(c.against(ordinary, rate, 2), c.against(pipelined, rate, 2))
}

func contendedTargets(c comparison) []target {
	return slices.Concat(
		c.against(c.bestPeer(rate), rate, 2),
		c.against(c.bestPeer(p99Wait), p99Wait, 7),
		c.alone(fairness, "at least 0.99", func(index float64) bool { return index >= 0.99 }),
	)
}

func singleTargets(c comparison) []target {
	return slices.Concat(
		c.alone(roundTrips, "2.00", func(trips float64) bool { return math.Abs(trips-2) < 0.005 }),
		c.against(c.find(redsyncName), rate, 1),
		c.against(c.find(rueidislockName), rate, 1),
		c.against(c.find(redislockName), rate, 0.6),
	)
}

func distantTargets(c comparison) []target { return c.against(c.bestPeer(rate), rate, 0.9) }

func clusterTargets(c comparison) []target { return c.against(c.bestPeer(rate), rate, 0) }

func (c comparison) find(name string) *entry {
	for _, e := range c.entries {
		if e.name == name {
			return e
		}
	}
	return nil
}

func (c comparison) bestPeer(m metric) *entry {
	return c.bestAmong(m, func(*entry) bool { return true })
}

func (c comparison) bestAmong(m metric, counts func(*entry) bool) (best *entry) {
	for _, e := range c.entries {
		if e.peer && counts(e) && (best == nil || m.advantage(e, best) > 1) {
			best = e
		}
	}
	return best
}

// against wants holdfast to be factor times as good as rival. A factor of zero only reports the ratio.
func (c comparison) against(rival *entry, m metric, factor float64) []target {
	ours := c.find(holdfastName)
	if ours == nil || rival == nil {
		return nil
	}
	unit := "x"
	if m.lowerIsBetter {
		unit = "x shorter"
	}
	ratio := m.advantage(ours, rival)
	// Rounded down, so that a near miss does not read as a hit.
	t := target{m.title + ", against " + rival.name, "", fmt.Sprintf("%.2f%s", math.Floor(100*ratio)/100, unit), noTarget}
	if factor > 0 {
		t.wanted, t.verdict = fmt.Sprintf("at least %g%s", factor, unit), metIf(ratio >= factor)
	}
	return []target{t}
}

func (c comparison) alone(m metric, wanted string, holds func(float64) bool) []target {
	ours := c.find(holdfastName)
	if ours == nil {
		return nil
	}
	value := m.median(ours)
	return []target{{m.title, wanted, m.format(value), metIf(holds(value))}}
}

func leaseTargets(small, large heldLeases) []target {
	return []target{
		atMost("Leases lost", 0, float64(small.lost+large.lost)),
		atMost("Goroutines, median", maxGoroutines, float64(max(small.usualGoroutines, large.usualGoroutines))),
		atMost("Bytes a lease", maxLeaseBytes, max(small.bytesEach, large.bytesEach)),
	}
}

func waiterTargets(small, large queuedWaiters) []target {
	slowdown := large.medianHandOff.Seconds() / small.medianHandOff.Seconds()
	return []target{
		{
			"Median hand-off, against " + count(small.size) + " waiters", fmt.Sprintf("at most %gx", maxHandOffGrowth),
			fmt.Sprintf("%.2fx", slowdown), metIf(slowdown <= maxHandOffGrowth),
		},
		atMost("Connections", maxConnections, max(small.connections, large.connections)),
	}
}

func atMost(what string, limit, value float64) target {
	return target{what, "at most " + whole(limit), whole(value), metIf(value <= limit)}
}
