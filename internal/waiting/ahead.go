package waiting

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast-go/holdfast/internal/store"
)

// How a caller of a pool learns how many it would wait behind, for its bound on waiters.

// countAhead counts the line's older callers, and the other waiters of the lock whose queue is the shortest.
func (c *caller) countAhead(request *store.Request) int {
	l := c.line
	l.room.mu.Lock()
	older, positions := slices.Index(l.callers, c), maps.Clone(l.positions)
	l.room.mu.Unlock()
	if older < 0 || older >= request.MaxWaiters || len(positions) == 0 {
		return older
	}
	// The positions hold for the caller that the places were taken for. With a head start nothing better is known.
	if older == 0 || request.HeadStart > 0 {
		return older + slices.Min(slices.Collect(maps.Values(positions)))
	}
	return older + l.fewestWaiters(c.ctx, positions, request.MaxWaiters-older)
}

// fewestWaiters returns how many others wait in the shortest queue, or in any that has fewer than enough. It is given
// the positions of the places. Those leave out who has come or gone since, so it tries the locks: first the one whose
// place is furthest ahead, and then all the rest. The position stands in for a try that is not refused.
func (l *line) fewestWaiters(ctx context.Context, positions map[string]int, enough int) int {
	ctx, cancel := context.WithTimeout(ctx, answerAllowance)
	defer cancel()
	count := func(name string) int {
		if refusal := l.try(ctx, name).Refusal; refusal != nil {
			return max(refusal.Waiters-1, 0)
		}
		return positions[name]
	}
	names := slices.SortedFunc(maps.Keys(positions), func(a, b string) int { return positions[a] - positions[b] })
	first := count(names[0])
	if first < enough {
		return first
	}

	counts := make([]int, len(names))
	counts[0] = first
	var tries sync.WaitGroup
	for i := 1; i < len(names); i++ {
		tries.Go(func() {
			counts[i] = count(names[i])
			if counts[i] < enough {
				cancel()
			}
		})
	}
	tries.Wait()
	return slices.Min(counts)
}
