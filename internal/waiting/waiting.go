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
	plan.Request.Deadline = plan.deadline(ctx, began)
	plan.Request.Caller = ctx
	plan.Request.EndsIfRefused = plan.Wait <= 0
	claim, answer := r.Store.Try(plan.Request)
	switch answer.Verdict {
	case store.Locked:
		return Outcome{Refusal: answer.Refusal, RefusedAt: time.Now(), Refused: true, Contended: true}
	case store.Granted:
		if now := time.Now(); validity.CheckFresh(began, now, plan.Request.Terms.TTL, plan.Grace) == nil {
			return Outcome{Claim: claim, Token: store.Token{ID: answer.ID, Fence: answer.Fence, Terms: plan.Request.Terms}, Sent: began, Ended: now}
		}
		r.Undo(claim)
		return r.keepAsking(ctx, &plan, r.Store.Open(plan.Request), began, time.Now(), onWait)
	default:
		return r.keepAsking(ctx, &plan, claim, began, began, onWait)
	}
}

// keepAsking is told when the claim's first request was sent, or is about to be.
func (r *Room) keepAsking(ctx context.Context, plan *Plan, claim store.Claim, began, sent time.Time, onWait func(*store.Refusal)) Outcome {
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
