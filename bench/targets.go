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

func distinctTargets(c comparison) []target {
	return slices.Concat(
		c.against(c.bestPeer(rate), rate, 1.8),
		c.against(c.find(releaseName), rate, 0),
		c.compare(c.find(recoveryName), c.find(holdfastName), rate, 0.9),
	)
}

func clusterTargets(c comparison) []target {
	return slices.Concat(c.against(c.bestPeer(rate), rate, 1.2), c.against(c.find(releaseName), rate, 0))
}

func contendedTargets(c comparison) []target {
	return slices.Concat(
		c.against(c.find(releaseName), rate, 1.25),
		c.against(c.bestPeer(rate), rate, 0),
		c.against(c.bestPeer(p99Wait), p99Wait, 7),
		c.alone(holdfastName, fairness, "at least 0.99", func(index float64) bool { return index >= 0.99 }),
	)
}

func hotClusterTargets(c comparison) []target {
	return slices.Concat(c.against(c.bestPeer(rate), rate, 0), c.against(c.find(releaseName), rate, 0))
}

func singleTargets(c comparison) []target {
	isTwo := func(trips float64) bool { return math.Abs(trips-2) < 0.005 }
	return slices.Concat(
		c.alone(holdfastName, roundTrips, "2.00", isTwo),
		c.alone(recoveryName, roundTrips, "2.00", isTwo),
		c.against(c.find(releaseName), rate, 0.95), // no slower, within the noise
		c.against(c.bestPeer(rate), rate, 0),
	)
}

func distantTargets(c comparison) []target { return c.against(c.bestPeer(rate), rate, 0.9) }

func (c comparison) find(name string) *entry {
	for _, e := range c.entries {
		if e.name == name {
			return e
		}
	}
	return nil
}

func (c comparison) bestPeer(m metric) (best *entry) {
	for _, e := range c.entries {
		if e.peer && (best == nil || m.advantage(e, best) > 1) {
			best = e
		}
	}
	return best
}

func (c comparison) against(rival *entry, m metric, factor float64) []target {
	return c.compare(c.find(holdfastName), rival, m, factor)
}

// compare wants ours to be factor times as good as rival. A factor of zero only reports the ratio.
func (comparison) compare(ours, rival *entry, m metric, factor float64) []target {
	if ours == nil || rival == nil {
		return nil
	}
	unit := "x"
	if m.lowerIsBetter {
		unit = "x shorter"
	}
	ratio := m.advantage(ours, rival)
	// Rounded down, so that a near miss does not read as a hit.
	t := target{ours.label(m) + ", against " + rival.name, "", fmt.Sprintf("%.2f%s", math.Floor(100*ratio)/100, unit), noTarget}
	if factor > 0 {
		t.wanted, t.verdict = fmt.Sprintf("at least %g%s", factor, unit), metIf(ratio >= factor)
	}
	return []target{t}
}

func (c comparison) alone(name string, m metric, wanted string, holds func(float64) bool) []target {
	ours := c.find(name)
	if ours == nil {
		return nil
	}
	value := m.median(ours)
	return []target{{ours.label(m), wanted, m.format(value), metIf(holds(value))}}
}

func (e *entry) label(m metric) string {
	if e.name == recoveryName {
		return m.title + " with recovery"
	}
	return m.title
}

// leaseTargets takes holdfast's smaller and larger run, and then the release's larger one if there is one.
func leaseTargets(runs []heldLeases) []target {
	small, large := runs[0], runs[1]
	var gain []target
	if len(runs) > 2 {
		share := large.serverBusy / runs[2].serverBusy
		gain = []target{{"Server CPU, against release", "at most 0.33x", fmt.Sprintf("%.2fx", share), metIf(share <= 1.0/3)}}
	}
	return append(gain, []target{
		atMost("Leases lost", 0, float64(small.lost+large.lost)),
		atMost("Goroutines, median", maxGoroutines, float64(max(small.usualGoroutines, large.usualGoroutines))),
		atMost("Bytes a lease", maxLeaseBytes, max(small.bytesEach, large.bytesEach)),
	}...)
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
