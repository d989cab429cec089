package waiting

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// How callers wait for any one of several locks.
//
// A caller sends nothing for itself. It joins a line: the callers of this room that ask for the same locks in the same
// way. The line does the asking (line.go), and gives each grant to its oldest caller. It ends with its last caller,
// and then gives up its places.

// A Pool is what a caller for any one of several locks asks for.
type Pool struct {
	// Shares says that the caller may join others.
	Shares bool
	// Names are in the order of preference.
	Names []string
	// Plan is how the caller would wait for that one lock.
	Plan func(name string) Plan
}

// A poolID is the same for callers that may take each other's grants. It is zero for one that shares with nobody.
type poolID struct {
	// names is the sum of their hashes, so that their order does not matter. The seeds are random, and so no choice of
	// names makes two sums agree more often than chance does.
	names [2]uint64
	// request has neither a key nor a bound on waiters. Each caller keeps its own bound, and its own wait.
	request     store.Request
	poll, grace time.Duration
	renews      bool
	// limit tells apart callers whose functions give different limits.
	limit int
}

var nameSeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func (r *Room) idOf(p *Pool) (id poolID) {
	if !p.Shares {
		return id
	}
	for _, name := range p.Names {
		for i, seed := range nameSeeds {
			id.names[i] += maphash.String(seed, name)
		}
	}
	plan := p.Plan(p.Names[0])
	id.request, id.poll, id.grace, id.renews = plan.Request, plan.Poll, plan.Grace, plan.Renews
	id.request.Key, id.request.MaxWaiters = "", 0
	if plan.Limit == nil {
		return id
	}

	// Functions cannot be compared, so one that gives the same limit as the line's is taken for the same.
	id.request.Limit = -1
	r.mu.Lock()
	l := r.lines[id]
	r.mu.Unlock()
	if own := plan.Limit(); l != nil && own != l.limit() {
		id.limit = own + 1
	}
	return id
}

// A PoolOutcome is how a wait for a pool ended, and which of its locks that is about.
type PoolOutcome struct {
	Outcome
	Name string
	line *line
}

// AwaitWithdrawal returns once the places of a line that has ended have been given up, as far as [Room.Undo] waits.
// It is apart from the wait itself so that a grant can become a lease first.
func (o *PoolOutcome) AwaitWithdrawal() {
	if o.line.ctx.Err() != nil {
		<-o.line.withdrawn
	}
}

// A caller is one call of WaitForAny.
type caller struct {
	ctx   context.Context
	began time.Time
	line  *line
	limit func() int // nil unless its semaphore's can change
	// preferred is the lock that its errors speak of, if they can.
	preferred string
	// behind is how many it would have waited behind, if those were too many.
	behind int
	// outcome is set, under the room's mutex, before served is closed.
	outcome PoolOutcome
	served  chan struct{}
}

// WaitForAny is [Room.Wait] for a pool.
func (r *Room) WaitForAny(ctx context.Context, pool Pool, began time.Time, onWait func(string, *store.Refusal)) PoolOutcome {
	r.Tasks.Begin()
	defer r.Tasks.End()
	plan := pool.Plan(pool.Names[0])
	for {
		c := r.join(ctx, pool, began)
		if c.awaitFirstRefusal(&plan) {
			if heard := c.line.latest(c.preferred); heard.Refusal != nil && onWait != nil {
				c.callOut(func() { onWait(heard.Name, heard.Refusal) })
				onWait = nil
			}
			c.await(nil, plan.Wait)
		}
		outcome := c.leave()
		if outcome.Claim == nil || validity.CheckFresh(outcome.Sent, time.Now(), plan.Request.Terms.TTL, plan.Grace) == nil {
			return outcome
		}
		// Nobody renewed the grant while onWait ran, or while the process was paused.
		r.Undo(outcome.Claim)
	}
}

// callOut runs the user's code. If that panics, the caller leaves, and a grant that it has meanwhile got is undone.
func (c *caller) callOut(usersCode func()) {
	returned := false
	defer func() {
		if returned {
			return
		}
		if claim := c.leave().Claim; claim != nil {
			c.line.room.Undo(claim)
		}
	}()
	usersCode()
	returned = true
}

func (r *Room) join(ctx context.Context, pool Pool, began time.Time) *caller {
	id := r.idOf(&pool)
	r.mu.Lock()
	defer r.mu.Unlock()
	plan := pool.Plan(pool.Names[0])
	c := &caller{ctx: ctx, began: began, limit: plan.Limit, preferred: pool.Names[0], served: make(chan struct{})}
	l := r.lines[id]
	if l == nil {
		l = r.startLine(id, pool)
	} else if plan.Poll > 0 {
		l.searchAgain() // nothing tells it of a lock that has come free, and its next poll may be too late for this caller
	}
	c.line = l
	at := len(l.callers)
	for at > 0 && l.callers[at-1].began.After(began) {
		at--
	}
	l.callers = slices.Insert(l.callers, at, c)
	return c
}

// await reports whether event came while the caller was still waiting, and within a limit that counts from its start.
func (c *caller) await(event <-chan struct{}, limit time.Duration) bool {
	alarm := time.NewTimer(limit - time.Since(c.began))
	defer alarm.Stop()
	select {
	case <-event:
		return true
	case <-alarm.C:
	case <-c.served:
	case <-c.ctx.Done():
	case <-c.line.room.Closed:
	}
	return false
}

// awaitFirstRefusal reports whether the caller has found no lock free, and is to go on waiting.
func (c *caller) awaitFirstRefusal(plan *Plan) bool {
	if plan.Wait <= 0 {
		c.await(nil, TryLimit)
		return false
	}
	// Until the line has settled and its latest search is over, there may be room for the caller.
	patience := max(plan.Wait, TryLimit)
	if !c.await(c.line.settled, patience) || !c.await(c.line.latestSearch(), patience) {
		return false
	}
	if limit := plan.Request.MaxWaiters; limit > 0 {
		if ahead := c.countAhead(&plan.Request); ahead >= limit {
			c.behind = ahead
			return false
		}
	}
	return c.await(c.line.refused, max(plan.Wait, answerAllowance)) && time.Since(c.began) < plan.Wait
}

// leave settles a grant against the end of the wait. If the line has given the caller one by now, that stands,
// however the wait ended. If not, the caller is out of the line before the next grant, and is told what was heard last.
func (c *caller) leave() PoolOutcome {
	l := c.line
	heard := l.latest(c.preferred)
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	if at := slices.Index(l.callers, c); at >= 0 {
		l.callers = slices.Delete(l.callers, at, at+1)
		l.endIfEmpty()
	} else {
		heard = c.outcome
	}
	if heard.Claim != nil {
		return heard
	}

	select {
	case <-c.ctx.Done():
		heard.Interrupted = true
	case <-l.room.Closed:
		heard.Interrupted = true
	default:
		if c.behind > 0 {
			full := *cmp.Or(heard.Refusal, &store.Refusal{Holders: -1})
			full.Full, full.Position, full.Recovering = true, c.behind, false
			heard.Refusal = &full
		} else if heard.Refusal == nil && heard.Fault == nil {
			heard.Fault = retry.Silence(time.Since(c.began))
		}
	}
	return heard
}
