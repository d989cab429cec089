package main

import (
	"fmt"
	"math"
	"time"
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

func (c comparison) targets() []target {
	ours := c.find(holdfastName)
	if ours == nil {
		return nil
	}
	targets := compare(ours, c.bestPeer(rate), rate, c.overPeers)
	if throughDo := c.find(doName); throughDo != nil {
		for _, t := range compare(throughDo, c.bestPeer(rate), rate, c.overPeers) {
			t.what += ", through `Do`"
			targets = append(targets, t)
		}
	}
	targets = append(targets, compare(ours, c.find(noRecoveryName), rate, c.overNoRecovery)...)
	if !c.isFeature {
		targets = append(targets, compare(ours, c.bestPeer(p99Wait), p99Wait, 0)...)
	}
	if c.contended {
		index := fairness.median(ours)
		targets = append(targets, target{fairness.title, "at least 0.99", fairness.format(index), metIf(index >= 0.99)})
	}
	return targets
}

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

// compare wants ours to be factor times as good as rival. A factor of zero only reports the ratio.
func compare(ours, rival *entry, m metric, factor float64) []target {
	if rival == nil {
		return nil
	}
	unit := ""
	if m.lowerIsBetter {
		unit = " shorter"
	}
	ratio := m.advantage(ours, rival)
	t := target{m.title + ", against " + rival.name, "", times(ratio) + unit, noTarget}
	if factor > 0 {
		t.wanted = fmt.Sprintf("at least %gx%s", factor, unit)
		t.verdict = metIf(ratio >= factor)
	}
	return []target{t}
}

// times rounds down, so that a near miss does not read as a hit.
func times(ratio float64) string { return fmt.Sprintf("%.2fx", math.Floor(100*ratio)/100) }

func atMost(what string, limit, value float64) target {
	return target{what, "at most " + whole(limit), whole(value), metIf(value <= limit)}
}

func atLeastShare(what string, limit, share float64) target {
	return target{what, "at least " + percent(limit), percent(share), metIf(share >= limit)}
}

func within(what string, limit, took time.Duration) target {
	return target{what, "at most " + seconds(limit.Seconds()), seconds(took.Seconds()), metIf(took <= limit)}
}
