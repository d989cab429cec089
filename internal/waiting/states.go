package waiting

import (
	"errors"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// A waiter goes from asking to one of the other states when an answer comes, and back when its next request is due.
type state int

const (
	asking     state = iota // a request is on its way
	queued                  // another holds the lock
	backingOff              // the latest request failed
	finished
)

// A waiter is touched only by its caller's goroutine, but for the news.
type waiter struct {
	Outcome
	room  *Room
	plan  Plan
	claim store.Claim
	news  *news
	state state

	began time.Time
	// due is when the next request goes out, even if the latest is still unanswered then.
	due, wakeAt time.Time
	// silentSince is when the server began to owe a usable answer. However short the wait, it has until answerBy.
	silentSince, answerBy time.Time
	failures, polls       int
}

// takesHandOff reports whether a notice is as good as a reply. It grants only what is left of a place, says
// nothing of replicas, and does not tell whether a run-once job still needs a run.
func (p *Plan) takesHandOff() bool {
	return p.Renews && p.Request.Terms.TTL <= store.MaxPlace && p.Request.Replicas == 0 && !p.Request.Job
}

func (w *waiter) ask(now time.Time) {
	if w.state == queued {
		w.silentSince = now
	}
	w.state, w.Sent = asking, now
	w.due = now.Add(w.patience(now))
	w.wakeAt = w.nextWake()
	w.claim.Ask(w.news.expectNext(), w.news)
}

// step is the one transition: it takes in what has come, and does what is due.
func (w *waiter) step(now time.Time) {
	if now.Sub(w.wakeAt) > pauseThreshold {
		// This process was paused, which is not the server's silence.
		w.startClocks(now)
	}
	answer, answered, nudged := w.news.take()
	if answered {
		w.state = w.stateAfter(answer, now)
	}
	switch {
	case w.state == finished:
	case !now.Before(w.deadline()):
		w.state = finished
		w.explainDeadline(now)
	case !now.Before(w.due), nudged && w.state != asking:
		w.ask(now)
	default:
		w.wakeAt = w.nextWake()
	}
}

func (w *waiter) stateAfter(answer store.Answer, now time.Time) state {
	switch answer.Verdict {
	case store.Granted, store.HandedOff:
		return w.afterGrant(answer, now)
	case store.Locked:
		return w.afterRefusal(answer.Refusal, now)
	case store.Done:
		w.Done = true
		return finished
	case store.Void:
		w.room.Undo(w.claim)
		w.claim = w.room.Store.Open(w.plan.Request)
		w.news.expectNext() // a late notice for the old claim must not pass for a grant
		return w.afterFault(&store.Fault{Err: errors.New("the grant was withdrawn on its way"), Fate: store.Answered}, now)
	default:
		return w.afterFault(answer.Fault, now)
	}
}

// afterGrant counts from when the request was sent, since the answer may have been on its way for any time.
func (w *waiter) afterGrant(answer store.Answer, now time.Time) state {
	request := &w.plan.Request
	if err := validity.CheckFresh(w.Sent, now, request.Terms.TTL, w.plan.Grace); err != nil {
		return w.afterFault(&store.Fault{Err: err, Fate: store.Answered}, now)
	}
	w.claim.Listen(nil)
	w.Claim, w.Ended = w.claim, now
	w.Token = store.Token{ID: answer.ID, Fence: answer.Fence, Share: request.Mode != store.Exclusive, Terms: request.Terms}
	return finished
}

func (w *waiter) afterRefusal(refusal *store.Refusal, now time.Time) state {
	first := !w.Refused
	w.Refusal, w.RefusedAt, w.Fault, w.failures = refusal, now, nil, 0
	w.Refused, w.Contended = true, w.Contended || !refusal.Recovering
	if now.Sub(w.began) >= w.plan.Wait {
		return finished
	}
	if first && w.plan.OnWait != nil {
		w.plan.OnWait(refusal)
	}
	w.due = now.Add(w.gapAfter(refusal, now))
	return queued
}

func (w *waiter) afterFault(fault *store.Fault, now time.Time) state {
	w.Refusal, w.Fault = nil, fault
	if w.failures++; retry.GivesUp(w.plan.Wait > 0, w.failures, fault) {
		return finished
	}
	if fault.Migrating && w.plan.Wait <= 0 {
		w.answerBy = now.Add(tryLimit) // a try waits for the slot
	}
	w.due = now.Add(retry.Backoff(w.failures))
	return backingOff
}

// explainDeadline blames the server's silence, unless the wait is simply over or a fault is known.
func (w *waiter) explainDeadline(now time.Time) {
	if waitedOut := w.Refusal != nil && now.Sub(w.began) >= w.plan.Wait; !waitedOut && w.Fault == nil {
		w.Refusal, w.Fault = nil, retry.Silence(now.Sub(w.silentSince))
	}
}
