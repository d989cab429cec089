//go:build unix

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

// A breach is a way in which a run can break a promise.
type breach string

const (
	overlap         breach = "conflicting holders overlap"
	fenceDidNotGrow breach = "a fence did not grow"
	notLinearizable breach = "the history is not that of a fenced lock"
	ranTwice        breach = "Once ran twice in its window"
	writeLost       breach = "an accepted write was lost"
	misbooked       breach = "a guarded write was stale or doubled"
	keyWithoutTTL   breach = "a key has no TTL"
	noHolder        breach = "a lock is taken with no holder"
	surprise        breach = "a worker met an unexpected error"
)

type violation struct {
	breach breach
	detail string
	at     moment // zero if unknown
}

func between(b breach, earlier, later hold) violation {
	return violation{b, fmt.Sprintf("%v\n%v", earlier, later), later.From}
}

// check returns what a finished history violates.
func (h *history) check() []violation {
	found := append(h.checkHolderless(), h.checkTransfers()...)
	for _, text := range h.surprises {
		found = append(found, violation{breach: surprise, detail: text})
	}
	for _, holds := range byName(h.holds()) {
		promised := underPromise(holds, h.faults)
		found = slices.Concat(found, checkOverlap(promised), checkLinearizable(promised), checkFences(holds), checkOnce(holds, h.faults))
	}
	return found
}

func byName(holds []hold) map[string][]hold {
	names := map[string][]hold{}
	for _, h := range holds {
		names[h.Name] = append(names[h.Name], h)
	}
	return names
}

// underPromise cuts each hold short where a fault may have made the server lose its key, and leaves
// out those of which nothing remains.
func underPromise(holds []hold, faults []episode) []hold {
	var promised []hold
	for _, h := range holds {
		for _, e := range faults {
			if e.damage == losesLocks && e.touches(h.Asked, h.Until) {
				h.Until = e.begin
			}
		}
		if h.held() {
			promised = append(promised, h)
		}
	}
	return promised
}

// lockState is the specification of one lock.
type lockState struct {
	mode    holdfast.Mode
	permits int
	fence   int64
}

var capacity = map[holdfast.Mode]int{
	holdfast.ModeExclusive: 1,
	holdfast.ModeSemaphore: semaphoreLimit,
	holdfast.ModeShared:    math.MaxInt,
}

func (s lockState) admits(h hold) bool {
	return s.permits == 0 || s.mode == h.Mode && s.permits+h.Permits <= capacity[h.Mode]
}

func checkOverlap(holds []hold) (found []violation) {
	var current []hold
	for _, h := range holds {
		current = slices.DeleteFunc(current, func(other hold) bool { return other.Until <= h.From })
		var state lockState
		for _, other := range current {
			state.mode, state.permits = other.Mode, state.permits+other.Permits
			if !state.admits(h) {
				found = append(found, between(overlap, other, h))
				break
			}
		}
		current = append(current, h)
	}
	return found
}

// checkFences needs no exception for lost keys: the servers here share a clock that does not step back.
func checkFences(holds []hold) (found []violation) {
	seen := map[int64]hold{}
	var records []hold // each has the highest fence so far
	for _, h := range holds {
		before, _ := slices.BinarySearchFunc(records, h.Asked, func(r hold, asked moment) int { return cmp.Compare(r.From, asked) })
		if twin, taken := seen[h.Fence]; taken {
			found = append(found, between(fenceDidNotGrow, twin, h))
		} else if before > 0 && records[before-1].Fence > h.Fence {
			found = append(found, between(fenceDidNotGrow, records[before-1], h))
		}
		seen[h.Fence] = h
		if len(records) == 0 || h.Fence > records[len(records)-1].Fence {
			records = append(records, h)
		}
	}
	return found
}

type lockOperation struct {
	hold    *hold
	release bool
}

var fencedLock = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, op := state.(lockState), input.(lockOperation)
		if op.release {
			s.permits -= op.hold.Permits
			return true, s
		}
		return s.admits(*op.hold) && op.hold.Fence > s.fence, lockState{op.hold.Mode, s.permits + op.hold.Permits, op.hold.Fence}
	},
}

// checkLinearizable looks for one order of grants that explains both the exclusion and the fences.
// Porcupine's memory grows with the square of a history's length, so it gets overlapping windows:
// any subset of a lock's legal holds is legal too.
func checkLinearizable(holds []hold) (found []violation) {
	const stride = 200
	for start := 0; start < len(holds); start += stride {
		window := holds[start:min(start+2*stride, len(holds))]
		var operations []porcupine.Operation
		for _, h := range window {
			operations = append(operations,
				porcupine.Operation{Input: lockOperation{hold: &h}, Call: int64(h.Asked), Return: int64(h.From)},
				// The lock was given up, or expired, at some time after Until. The earliest excuses the most.
				porcupine.Operation{Input: lockOperation{hold: &h, release: true}, Call: int64(h.Until), Return: int64(h.Until)})
		}
		if !porcupine.CheckOperations(fencedLock, operations) {
			found = append(found, between(notLinearizable, window[0], window[len(window)-1]))
		}
	}
	return found
}

func checkOnce(holds []hold, faults []episode) (found []violation) {
	const rounding = 2 * time.Millisecond // the server counts whole milliseconds
	for i, first := range holds {
		if !first.Succeeded || i+1 == len(holds) {
			continue
		}
		next := holds[i+1]
		forgotten := slices.ContainsFunc(faults, func(e episode) bool {
			return e.damage >= losesReleases && e.touches(first.Asked, next.From)
		})
		if !forgotten && next.Fence > first.Fence && next.From < first.Asked+onceWindow-rounding {
			found = append(found, between(ranTwice, first, next))
		}
	}
	return found
}

// checkTTLs passes over keys that the server will not talk about, such as those of a cluster's replica.
func checkTTLs(ctx context.Context, server *redis.Client) (found []violation) {
	canEvict := server.ConfigGet(ctx, "maxmemory-policy").Val()["maxmemory-policy"] != "noeviction"
	pipe, ttls := server.Pipeline(), map[string]*redis.DurationCmd{}
	for _, key := range server.Keys(ctx, "*").Val() {
		ttls[key] = pipe.PTTL(ctx, key)
	}
	_, _ = pipe.Exec(ctx)
	for key, ttl := range ttls {
		isExempt := canEvict && strings.Contains(key, ":~hf:marker:")
		if !isExempt && ttl.Val() == -1 {
			found = append(found, violation{keyWithoutTTL, fmt.Sprintf("%q on %v", key, server), now()})
		}
	}
	return found
}
