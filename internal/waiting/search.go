package waiting

import (
	"context"
	"math/rand/v2"
	"time"
)

// How a line finds locks that have room. Asking for all at once would take all that are free, and turn away the
// callers of other clients. So it reads them, and tries for no more grants than it has callers.

const (
	// searchLimit is how long a search goes on without a grant.
	searchLimit = time.Second
	// maxFruitlessRounds is how often in a row the read may prove wrong, as it does while the server is recovering.
	maxFruitlessRounds = 8
)

// searchAgain returns a channel that is closed after a search that has yet to begin. The room's mutex is held.
func (l *line) searchAgain() <-chan struct{} {
	if l.searchIsDue {
		return l.searched
	}
	previous, searched := l.searched, make(chan struct{})
	l.searched, l.searchIsDue = searched, true
	l.requests.Go(func() {
		defer close(searched)
		if previous != nil {
			<-previous
		}
		l.room.mu.Lock()
		l.searchIsDue = false
		l.room.mu.Unlock()
		l.search()
	})
	return searched
}

// awaitSearch returns after a search that began later than this call.
func (l *line) awaitSearch() {
	l.room.mu.Lock()
	searched := l.searchAgain()
	l.room.mu.Unlock()
	<-searched
}

func (l *line) latestSearch() <-chan struct{} {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	return l.searched
}

// search serves callers for as long as it finds room, by preference in the first lock.
func (l *line) search() {
	fruitless, lastGrant := 0, time.Now()
	for l.ctx.Err() == nil && fruitless < maxFruitlessRounds && time.Since(lastGrant) < searchLimit {
		// After a lost race the choice is random, so that clients that came together part ways.
		names := l.findRoom(fruitless > 0)
		if len(names) == 0 {
			return
		}
		fruitless++
		if l.tryEach(names, l.stepLimit()) {
			fruitless, lastGrant = 0, time.Now()
		}
	}
}

// stepLimit is how long a search waits for an answer. A caller that does not wait has the time for two slow ones.
func (l *line) stepLimit() time.Duration {
	plan := l.plan(l.names[0])
	return max(searchLimit, plan.allowance()/2)
}

// findRoom returns a name for each caller that there seems to be room for. A read lock or a semaphore may come often.
func (l *line) findRoom(atRandom bool) (names []string) {
	ctx, cancel := context.WithTimeout(l.ctx, l.stepLimit())
	defer cancel()
	plan := l.plan(l.names[0])
	plan.Request.Limit = plan.limit()
	keys := make([]string, len(l.names))
	for i, name := range l.names {
		keys[i] = l.planFor(name).Request.Key
	}
	vacancies, fault := l.room.Store.Vacancies(ctx, plan.Request, keys)
	if fault != nil {
		return nil // asking for the locks will tell what is wrong
	}
	l.answered.Store(true)

	var vacant []int
	for i, key := range keys {
		if vacancies[key] > 0 {
			vacant = append(vacant, i)
		}
	}
	if atRandom {
		rand.Shuffle(len(vacant), func(i, j int) { vacant[i], vacant[j] = vacant[j], vacant[i] })
	}
	callers := l.length()
	for _, i := range vacant {
		for range min(vacancies[keys[i]], callers-len(names)) {
			names = append(names, l.names[i])
		}
	}
	return names
}

// tryEach tries the locks at once, and reports whether any was granted. Tries that outlast the limit go on, and their
// grants still reach the callers.
func (l *line) tryEach(names []string, limit time.Duration) (anyGranted bool) {
	results := make(chan bool, len(names))
	for _, name := range names {
		l.requests.Go(func() { results <- l.try(l.ctx, name).Claim != nil })
	}
	timeout := time.After(limit)
	for range names {
		select {
		case granted := <-results:
			anyGranted = anyGranted || granted
		case <-timeout:
			return anyGranted
		}
	}
	return anyGranted
}

// try asks for a lock once, without taking a place.
func (l *line) try(ctx context.Context, name string) Outcome {
	plan := l.plan(name)
	plan.Wait, plan.Request.Queue = 0, false
	outcome := l.room.Wait(ctx, plan, time.Now(), nil)
	if outcome.Claim != nil {
		l.give(name, outcome)
	} else if !outcome.Interrupted {
		l.room.mu.Lock()
		defer l.room.mu.Unlock()
		l.heard[name] = outcome
	}
	return outcome
}
