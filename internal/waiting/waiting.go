// Package waiting takes a caller from its first request for a lock to a grant, or to a reason why there is none.
//
// A waiter repeats one request, and heeds the answer to the latest only. That request takes a place in the queue,
// keeps it, makes up for a lost notice and confirms a grant. waiter.go says what follows each answer, and
// plan.go when.
package waiting

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/leftover"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// A Room is what all the waiters of one client share.
type Room struct {
	Store store.Store
	// Tasks counts the waiters, and the undoing of their claims.
	Tasks *tasks.Group
	// Closed sends the waiters away.
	Closed <-chan struct{}
	// Leftovers has each claim while it is being undone, and afterwards if that has failed.
	Leftovers *leftover.Set
	// OnWindow is told what is left of a recovery window that a caller waits for.
	OnWindow func(left time.Duration)

	pulse retry.Pulse
	// mu guards the lines of pools, and all that is in them.
	mu    sync.Mutex
	lines map[poolID]*line
}

// An Outcome is how a wait ended. If it has no Claim, nothing is held.
type Outcome struct {
	Claim store.Claim
	Token store.Token
	// Sent is when the request was sent that the grant counts from, and Ended when the wait ended.
	Sent, Ended time.Time
	// Limit is the semaphore's in that request.
	Limit int
	// OutOfTurn says that the grant may have gone ahead of somebody, as a nested request can.
	OutOfTurn bool

	// Done says that the run-once job needs no run.
	Done bool
	// Interrupted says that the context ended or the room closed.
	Interrupted bool
	// Refusal or Fault is the last that was heard.
	Refusal   *store.Refusal
	RefusedAt time.Time
	Fault     *store.Fault
	// Refused says that there has been a refusal, and Contended that one was for another holder's sake.
	Refused, Contended bool
}

// Wait carries out a plan that began at the given time. onWait, if set, is told of the first refusal that the caller
// waits out.
func (r *Room) Wait(ctx context.Context, plan Plan, began time.Time, onWait func(*store.Refusal)) Outcome {
	r.Tasks.Begin()
	defer r.Tasks.End()
	plan.prepare(ctx, began)
	if plan.Limit != nil { // which is asked for each request
		return r.keepAsking(ctx, &plan, store.Tried{Claim: r.Store.Open(plan.Request)}, began, onWait)
	}
	first := r.Store.Try(plan.Request)
	if outcome, isOver := plan.outcomeOf(first, began); isOver {
		return outcome
	}
	return r.keepAsking(ctx, &plan, first, began, onWait)
}

// TryAll is Wait for plans that do not wait, and are alike but for their keys and their nesting. Their requests travel
// together. It returns what gives each outcome, which must be asked for once.
func (r *Room) TryAll(ctx context.Context, plans []Plan, began time.Time) (outcomeOf func(i int) Outcome) {
	r.Tasks.Begin()
	defer r.Tasks.End()
	requests := make([]store.Request, len(plans))
	for i := range plans {
		plan := &plans[i]
		plan.prepare(ctx, began)
		plan.Request.Limit, plan.Limit = plan.limit(), nil
		requests[i] = plan.Request
	}
	outcomes := make([]Outcome, len(plans))
	later := map[int]chan Outcome{}
	for i, first := range r.Store.TryAll(requests) {
		var isOver bool
		if outcomes[i], isOver = plans[i].outcomeOf(first, began); !isOver {
			outcome := make(chan Outcome, 1)
			later[i] = outcome
			r.Tasks.Go(func() { outcome <- r.keepAsking(ctx, &plans[i], first, began, nil) })
		}
	}
	return func(i int) Outcome {
		if outcome := later[i]; outcome != nil {
			return <-outcome
		}
		return outcomes[i]
	}
}

func (p *Plan) prepare(ctx context.Context, began time.Time) {
	p.Request.Deadline = p.deadline(ctx, began)
	p.Request.Caller = ctx
	p.Request.EndsIfRefused = p.Wait <= 0
}

// outcomeOf reports whether the first request has settled the matter.
func (p *Plan) outcomeOf(first store.Tried, began time.Time) (_ Outcome, isOver bool) {
	now, r := time.Now(), &p.Request
	switch {
	case first.Refusal != nil:
		return Outcome{Refusal: first.Refusal, RefusedAt: now, Refused: true, Contended: true}, true
	case first.Fence != 0 && validity.CheckFresh(began, now, r.Terms.TTL, p.Grace) == nil:
		token := store.Token{ID: first.ID, Fence: first.Fence, Share: r.Mode != store.Exclusive, Terms: r.Terms}
		return Outcome{Claim: first.Claim, Token: token, Sent: began, Ended: now, Limit: r.Limit}, true
	}
	return Outcome{}, false
}

func (r *Room) keepAsking(ctx context.Context, plan *Plan, first store.Tried, began time.Time, onWait func(*store.Refusal)) Outcome {
	claim, sent := first.Claim, began
	if first.Fence != 0 { // it has come too late
		r.Undo(claim)
		claim, sent = r.Store.Open(plan.Request), time.Now()
	}
	w := waiter{room: r, plan: *plan, claim: claim, began: began, news: newNews(plan.takesHandOff())}
	defer func() { // onWait and the plan's Limit are the user's, and may panic
		if w.Claim == nil {
			r.Undo(w.claim)
		}
	}()
	w.startClocks(began)
	w.ask(sent)

	// Most first answers come before the pulse, and then no timer is needed.
	select {
	case <-w.news.ring:
	case <-r.pulse.Next():
	case <-ctx.Done():
	}
	w.step(time.Now())
	if w.state != finished {
		w.run(ctx, onWait)
	}
	return w.Outcome
}

func (w *waiter) run(ctx context.Context, onWait func(*store.Refusal)) {
	alarm := time.NewTimer(time.Until(w.wakeAt))
	defer alarm.Stop()
	for w.state != finished {
		if w.Refusal != nil && w.Refusal.Recovering {
			w.room.OnWindow(w.Refusal.Remaining - time.Since(w.RefusedAt))
		}
		if w.Refusal != nil && onWait != nil {
			onWait(w.Refusal)
			onWait = nil
		}
		select {
		case <-w.news.ring:
		case <-alarm.C:
		case <-ctx.Done():
			w.Interrupted = true
			return
		case <-w.room.Closed:
			w.Interrupted = true
			return
		}
		w.step(time.Now())
		alarm.Reset(time.Until(w.wakeAt))
	}
}

// undoWait is how long a caller stays to see its claims undone. On a healthy link that is enough to leave nothing
// behind; on a bad one the undoing goes on without the caller.
const undoWait = 50 * time.Millisecond

// Undo ends claims under which no work was done. If that fails, it goes on in the background.
func (r *Room) Undo(claims ...store.Claim) {
	var undoing tasks.Group
	for _, claim := range claims {
		r.Leftovers.Add(claim, leftover.Grant{})
		undoing.Begin()
		r.Tasks.Go(func() {
			defer undoing.End()
			_, _ = r.Leftovers.End(claim, leftover.Grant{}, store.Ending{})
		})
	}
	undoing.Wait(undoWait)
}
