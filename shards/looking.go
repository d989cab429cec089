package shards

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
)

// How a worker finds free names. While the lists are the same, the shares add up to the names, so only a worker that
// is short of its share looks, and an idle group reads no name at all. While they are not, names can be left over.
// Each then has a guard among the workers with one list, so the group reads each list once a round.

const (
	minLookGap = 25 * time.Millisecond
	// A look reads a few names at first, and then twice as many each time.
	minReadAtOnce, maxReadAtOnce = 8, 128
	// stragglerLimit is how long reads are awaited once another has been answered. A cluster node that is down must
	// not hold up the rest.
	stragglerLimit = time.Second

	// settleTime is a little more than the others need to notice a change. Until then they have given nothing up, and
	// more workers or lists may be on their way. A run of changes is waited out for maxSettleTime.
	settleTime, maxSettleTime = 300 * time.Millisecond, time.Second
	// leftOverAfter is how long a guard leaves a free name to the workers that are short.
	leftOverAfter = 2 * time.Second
	// shortLookLimit is how long a worker tries for its share while the lists differ. There may be no such share.
	shortLookLimit = 5 * time.Second
)

// letSettle puts off the next look. w.mu is held.
func (w *worker) letSettle(now time.Time) {
	if now.After(w.settling.until) {
		w.settling.from = now
	}
	w.settling.until = w.settling.from.Add(min(now.Sub(w.settling.from)+settleTime, maxSettleTime))
}

// lookForNames returns when the run ends.
func (w *worker) lookForNames() {
	var looked time.Time
	var filled bool
	var freeSince map[string]time.Time // of the names that it guards
	for w.ctx.Err() == nil {
		var alarm <-chan time.Time
		if due, needed := w.nextLook(looked, filled, freeSince); !needed {
			freeSince = nil
		} else if time.Now().Before(due) {
			alarm = time.After(time.Until(due))
		} else {
			filled = w.fillShare()
			freeSince = w.guard(freeSince)
			looked = time.Now()
			continue
		}
		select {
		case <-w.ctx.Done():
		case <-w.changed:
		case <-alarm:
		}
	}
}

// nextLook is told when the last look ended, and whether that found all that was missing.
func (w *worker) nextLook(looked time.Time, filled bool, freeSince map[string]time.Time) (due time.Time, needed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	short := w.missing() > 0
	// A passing doubt about the members must not make it forget how long a name has been free.
	if !short && !w.portion.guards() && len(freeSince) == 0 {
		return time.Time{}, false
	}
	gap := lookGap(looked.Sub(w.changedAt), len(w.offer.names))
	if short && filled { // it has lost a race for a name
		gap = minLookGap
	}
	for _, since := range freeSince {
		gap = min(gap, max(since.Add(leftOverAfter).Sub(looked), minLookGap))
	}
	due = looked.Add(gap)
	if due.Before(w.settling.until) {
		return w.settling.until, true
	}
	return due, true
}

// missing is how many more names the worker should look for. w.mu is held.
func (w *worker) missing() int {
	if w.portion.lists == different && time.Since(w.changedAt) > shortLookLimit {
		return 0
	}
	missing := w.portion.least
	for _, s := range w.shards {
		if s.state == wanted {
			missing--
		}
	}
	return missing
}

// otherNames returns the names on offer that the worker does not have. w.mu is held.
func (w *worker) otherNames() []string {
	own := make(map[string]bool, len(w.shards))
	for _, s := range w.shards {
		own[s.name] = true
	}
	return slices.DeleteFunc(slices.Clone(w.offer.names), func(name string) bool { return own[name] })
}

// fillShare asks for free names until none is missing, and reports whether it got that far. Their order is random,
// so that workers part ways.
func (w *worker) fillShare() bool {
	w.mu.Lock()
	names, missing := w.otherNames(), w.missing()
	w.mu.Unlock()
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })

	for count := max(missing, minReadAtOnce); missing > 0 && len(names) > 0; {
		count = min(count, maxReadAtOnce, len(names))
		free, answered := w.filter(names[:count], isFree)
		names = names[count:]
		if answered { // a server that is behind is not asked for more
			count *= 2
		}

		w.mu.Lock()
		missing = w.missing()
		for _, name := range free {
			if missing > 0 && w.offer.has(name) {
				w.take(name, false)
				missing--
			}
		}
		w.mu.Unlock()
	}
	return missing <= 0
}

// guard reads the names that the worker guards, and takes those that have stayed free. It is given the times since
// which they have been free, and returns the new ones.
func (w *worker) guard(freeSince map[string]time.Time) map[string]time.Time {
	w.mu.Lock()
	names, p := w.otherNames(), w.portion
	w.mu.Unlock()
	if !p.guards() {
		return nil
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !p.isGuardOf(name) })

	stillFree := make(map[string]time.Time)
	for chunk := range slices.Chunk(names, maxReadAtOnce) {
		free, _ := w.filter(chunk, isFree)
		w.mu.Lock()
		for _, name := range free {
			since, wasFree := freeSince[name]
			switch {
			case !wasFree:
				stillFree[name] = time.Now()
			case time.Since(since) < leftOverAfter:
				stillFree[name] = since
			case w.portion.guards() && w.offer.has(name):
				w.take(name, true)
			}
		}
		w.mu.Unlock()
	}
	return stillFree
}

func isFree(status holdfast.Status) bool { return len(status.Holders) == 0 && status.Recovering == 0 }

// filter reads the names, and returns those whose status passes. One that the server refuses to read is among them, so
// that it is tried, and the client's observers hear why it is not served. answered is false if the server left most
// unanswered.
func (w *worker) filter(names []string, passes func(holdfast.Status) bool) (passed []string, answered bool) {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	type reading struct {
		name             string
		answered, passed bool
	}
	readings := make(chan reading, len(names))
	for _, name := range names {
		w.goroutines.Go(func() {
			status, err := w.locks.Status(ctx, name)
			rejected := errors.Is(err, holdfast.ErrRejected)
			readings <- reading{name, err == nil || rejected, err == nil && passes(status) || rejected}
		})
	}
	answers := 0
	for i := range names {
		r := <-readings
		if r.answered {
			answers++
		}
		if r.passed {
			passed = append(passed, r.name)
		}
		if i == 0 {
			defer time.AfterFunc(stragglerLimit, cancel).Stop()
		}
	}
	return passed, 2*answers >= len(names)
}
