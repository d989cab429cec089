package waiting

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
)

const forever = time.Duration(math.MaxInt64)

// A line asks for the locks of a pool on behalf of its callers. It first searches for free ones (search.go). If that
// leaves callers over, it keeps one place in the queue of each lock.
type line struct {
	room    *Room
	id      poolID
	names   []string
	planFor func(name string) Plan // of the caller that started it
	// ctx ends when the line has no caller left. Nobody can join it then.
	ctx      context.Context
	end      context.CancelFunc
	requests sync.WaitGroup

	// settled is closed when every lock has answered for its place, or has had the time to. No wait ends before that,
	// so that the shortest one still finds a free lock.
	settled chan struct{}
	// refused is closed when the first place is refused, and withdrawn when the line has ended and has no request left.
	refused, withdrawn chan struct{}
	markRefused        func()
	// answered says that the server has answered a search, and so is given its time anew for the places.
	answered atomic.Bool

	// The room's mutex guards the rest.
	callers []*caller          // oldest first
	heard   map[string]Outcome // the latest refusal or fault of each lock
	silent  map[string]bool    // the locks that have been unanswered for as long as a waiter bears that
	// positions are how many waiters were ahead of each place, if its latest answer was a refusal.
	positions map[string]int
	// searched is closed when the latest search has ended. searchIsDue says that it has yet to begin.
	searched    chan struct{}
	searchIsDue bool
	// contended says that a place has been refused for another holder's sake.
	contended bool
}

// startLine is called with r.mu held, and the first caller joins before that is released.
func (r *Room) startLine(id poolID, pool Pool) *line {
	l := &line{
		room: r, id: id, names: slices.Clone(pool.Names), planFor: pool.Plan,
		settled: make(chan struct{}), refused: make(chan struct{}), withdrawn: make(chan struct{}),
		heard: make(map[string]Outcome), silent: make(map[string]bool), positions: make(map[string]int),
	}
	l.ctx, l.end = context.WithCancel(context.Background())
	l.markRefused = sync.OnceFunc(func() { close(l.refused) })
	if r.lines == nil {
		r.lines = make(map[poolID]*line)
	}
	if pool.Shares {
		r.lines[id] = l
	}
	r.Tasks.Go(l.run)
	return l
}

func (l *line) run() {
	defer close(l.withdrawn)
	defer l.requests.Wait()
	began := time.Now()
	l.awaitSearch()
	switch {
	case l.ctx.Err() != nil:
	case l.plan(l.names[0]).Wait <= 0:
		l.tryEach(l.names, forever) // the read is no reason to refuse
		l.requests.Wait()
		l.dismiss(l.latest(l.names[0]), 0)
	default:
		l.takePlaces(began)
		<-l.ctx.Done()
	}
}

// plan is how the line waits for one lock. Each caller keeps its own bound on waiters.
func (l *line) plan(name string) Plan {
	plan := l.planFor(name)
	plan.Request.MaxWaiters = 0
	if plan.Limit != nil {
		plan.Limit = l.limit
	}
	return plan
}

// limit is that of the oldest caller, who gets the next grant.
func (l *line) limit() int {
	l.room.mu.Lock()
	var limit func() int
	if len(l.callers) > 0 {
		limit = l.callers[0].limit
	}
	l.room.mu.Unlock()
	if limit == nil {
		return 0
	}
	return limit()
}

// takePlaces returns when the line has settled.
func (l *line) takePlaces(began time.Time) {
	defer close(l.settled)
	allowance := answerAllowance
	if !l.answered.Load() {
		allowance -= time.Since(began)
	}
	var unanswered tasks.Group
	for _, name := range l.names {
		unanswered.Begin()
		l.requests.Go(func() { l.keepPlace(name, sync.OnceFunc(unanswered.End)) })
	}
	unanswered.Wait(allowance)
}

// keepPlace waits for one lock, again and again, for as long as the line has callers. It calls answered at each
// refusal or fault, and at the end.
func (l *line) keepPlace(name string, answered func()) {
	defer answered()
	for l.ctx.Err() == nil {
		plan := l.plan(name)
		plan.Wait = forever // each caller keeps its own
		plan.report = func(outcome Outcome) {
			l.notePlace(name, outcome)
			answered()
		}
		if plan.Request.Queue {
			// The place stands where the oldest caller would, had it queued by itself.
			plan.Request.HeadStart = min(plan.Request.HeadStart+l.longestWait(), store.MaxSpan)
		}

		switch outcome := l.room.Wait(l.ctx, plan, time.Now(), nil); {
		case outcome.Claim != nil:
			l.give(name, outcome)
			if outcome.Token.Share && !outcome.Refused && l.length() > 0 {
				l.awaitSearch() // it had room at once, and may have much more
			}
		case outcome.Interrupted:
			return
		case outcome.Fault.Permanent:
			l.dismiss(PoolOutcome{outcome, name, l}, 0)
		case l.noteSilence(name, outcome):
			l.dismiss(PoolOutcome{outcome, name, l}, retry.SilenceLimit)
		}
	}
}

// give hands a grant to the oldest caller, or undoes it if none is left.
func (l *line) give(name string, grant Outcome) {
	l.room.mu.Lock()
	if len(l.callers) == 0 {
		l.room.mu.Unlock()
		l.room.Undo(grant.Claim)
		return
	}
	defer l.room.mu.Unlock()
	delete(l.silent, name)
	grant.Contended = grant.Contended || l.contended
	l.serveOldest(PoolOutcome{grant, name, l})
}

// dismiss ends the waits of the callers that have been there for some time.
func (l *line) dismiss(outcome PoolOutcome, after time.Duration) {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	for len(l.callers) > 0 && time.Since(l.callers[0].began) >= after {
		l.serveOldest(outcome)
	}
}

// serveOldest is called with the room's mutex held.
func (l *line) serveOldest(outcome PoolOutcome) {
	oldest := l.callers[0]
	l.callers[0] = nil
	l.callers = l.callers[1:]
	l.endIfEmpty()
	oldest.outcome = outcome
	close(oldest.served)
}

// endIfEmpty is called with the room's mutex held.
func (l *line) endIfEmpty() {
	if len(l.callers) == 0 {
		delete(l.room.lines, l.id)
		l.end()
	}
}

func (l *line) length() int {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	return len(l.callers)
}

func (l *line) longestWait() time.Duration {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	if len(l.callers) == 0 {
		return 0
	}
	return time.Since(l.callers[0].began)
}

func (l *line) notePlace(name string, outcome Outcome) {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	l.heard[name] = outcome
	l.contended = l.contended || outcome.Contended
	delete(l.positions, name)
	if outcome.Refusal != nil {
		l.positions[name] = outcome.Refusal.Position
		delete(l.silent, name)
		l.markRefused()
	}
}

// noteSilence reports whether all the locks are silent now. Until then, one that is stays in the pool.
func (l *line) noteSilence(name string, outcome Outcome) bool {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	l.heard[name] = outcome
	l.silent[name] = true
	delete(l.positions, name)
	return len(l.silent) == len(l.names)
}

// latest returns a refusal if there is one, by preference for the given lock, and otherwise any fault.
func (l *line) latest(preferred string) PoolOutcome {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	latest := PoolOutcome{l.heard[preferred], preferred, l}
	for _, name := range l.names {
		if latest.Refusal != nil {
			break
		}
		if outcome := l.heard[name]; outcome.Refusal != nil || outcome.Fault != nil && latest.Fault == nil {
			latest = PoolOutcome{outcome, name, l}
		}
	}
	return latest
}
