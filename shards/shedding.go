package shards

import (
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
)

// How a worker gives up the names beyond its portion. It reads each first: on a cluster, or behind a sharding proxy,
// a name's server may be down or recovering while the group's is not, and then nobody could take the name.

// shedSurplus returns when the run ends.
func (w *worker) shedSurplus() {
	var again <-chan time.Time
	for {
		select {
		case <-w.ctx.Done():
			return
		case <-w.overfull:
		case <-again:
		}
		again = nil
		if !w.shedWhatCanBeTaken() {
			again = time.After(w.gapAfterFailure())
		}
	}
}

// shedWhatCanBeTaken reports whether that was the whole surplus.
func (w *worker) shedWhatCanBeTaken() bool {
	w.mu.Lock()
	candidates, excess := w.surplus()
	w.mu.Unlock()
	var names []string
	for _, s := range candidates {
		names = append(names, s.name)
	}
	for excess > 0 && len(names) > 0 {
		count := min(max(excess, minReadAtOnce), maxReadAtOnce, len(names))
		open, _ := w.filter(names[:count], func(status holdfast.Status) bool { return status.Recovering == 0 })
		names = names[count:]
		excess = w.shedAmong(open)
	}
	return excess <= 0
}

// shedAmong gives up as many of the names as are surplus by now, and returns the excess that is left.
func (w *worker) shedAmong(names []string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	candidates, excess := w.surplus()
	for _, s := range candidates {
		if excess > 0 && slices.Contains(names, s.name) {
			s.stop()
			excess--
		}
	}
	return excess
}

// surplus returns the shards that count against the worker's portion, in the order in which to give them up, and how
// many too many they are. The newest go first, but last those that it guards, which may only come back. w.mu is held.
func (w *worker) surplus() (candidates []*shard, excess int) {
	if w.membersAtChange > 0 {
		return nil, 0
	}
	var guarded []*shard
	for _, s := range slices.Backward(w.shards) {
		switch {
		case s.state != wanted || s.leftOver:
		case w.portion.guards() && w.portion.isGuardOf(s.name):
			guarded = append(guarded, s)
		default:
			candidates = append(candidates, s)
		}
	}
	candidates = append(candidates, guarded...)
	return candidates, len(candidates) - w.portion.most
}

// reviseKept ends the reasons for which the worker keeps names beyond its portion. w.mu is held.
//
// A change of its own list can shrink its portion, and changes the guards. Nobody need be waiting for that surplus,
// so the worker keeps it until the lists agree or the group grows. It keeps a name that was left over while it guards it.
func (w *worker) reviseKept() {
	p := w.portion
	// A worker that is alone may be so only because another is joining anew, with a list that still differs.
	agreed := p.lists == same && len(w.members) > 1
	if agreed || len(w.members) > w.membersAtChange {
		w.membersAtChange = 0
	}
	if w.membersAtChange > 0 {
		return
	}
	for _, s := range w.shards {
		if s.leftOver && (agreed || p.guards() && !p.isGuardOf(s.name)) {
			s.leftOver = false
		}
	}
}
