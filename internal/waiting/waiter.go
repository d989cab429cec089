package waiting

import (
	"errors"
	"sync"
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

// pauseThreshold is how late a waiter must wake to conclude that its process was paused.
const pauseThreshold = time.Second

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
	failures, headPolls   int
	// placeEnds is the earliest that the claim's place in the queue can lapse. It is zero until there is one.
	placeEnds time.Time
}

// startClocks gives the server its full time to answer.
func (w *waiter) startClocks(now time.Time) {
	w.silentSince = now
	w.answerBy = now.Add(w.plan.allowance())
}

func (w *waiter) ask(now time.Time) {
	if w.state == queued {
		w.silentSince = now
	}
	w.state = asking
	w.Sent = now
	w.due = now.Add(w.plan.patience(w.deadline().Sub(now), now.Sub(w.silentSince)))
	w.wakeAt = w.nextWake()
	ask := store.Ask{Limit: w.plan.limit(), Beside: w.plan.beside(), Admitted: w.Refused}
	w.Limit = ask.Limit
	ask.Number = w.news.expectNext()
	w.claim.Ask(ask, w.news)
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
		if w.plan.report != nil && w.Claim == nil {
			w.plan.report(w.Outcome)
		}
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
		return w.startOver(w.plan.Request, "the grant was withdrawn on its way", now)
	default:
		return w.afterFault(answer.Fault, now)
	}
}

// startOver undoes the claim, and goes on with a new one.
func (w *waiter) startOver(request store.Request, reason string, now time.Time) state {
	w.replaceClaim(request)
	return w.afterFault(&store.Fault{Err: errors.New(reason), Fate: store.Answered}, now)
}

func (w *waiter) replaceClaim(request store.Request) {
	w.room.Undo(w.claim)
	w.claim = w.room.Store.Open(request)
	w.placeEnds = time.Time{}
	w.news.expectNext() // a late notice for the old claim must not pass for a grant
}

// inOldPlace is the request for a new claim that stands in the queue where the first did.
func (w *waiter) inOldPlace(now time.Time) store.Request {
	request := w.plan.Request
	if request.Queue {
		request.HeadStart = min(request.HeadStart+now.Sub(w.began), store.MaxSpan)
	}
	return request
}

// afterGrant counts from when the request was sent, since the answer may have been on its way for any time.
func (w *waiter) afterGrant(answer store.Answer, now time.Time) state {
	request := &w.plan.Request
	if w.plan.Limit != nil && w.Limit < request.Permits {
		// The limit has fallen since a hand-off that this request confirms.
		return w.startOver(w.inOldPlace(now), "the semaphore was granted above its limit", now)
	}
	if answer.Beside && w.plan.beside() == "" {
		return w.startOver(*request, "the outer lease ended while the server was recovering", now)
	}
	if err := validity.CheckFresh(w.Sent, now, request.Terms.TTL, w.plan.Grace); err != nil {
		return w.afterFault(&store.Fault{Err: err, Fate: store.Answered}, now)
	}
	w.claim.Listen(nil) // from here on the claim holds, and this waiter hears no more of it
	w.Claim = w.claim
	w.Token = store.Token{ID: answer.ID, Fence: answer.Fence, Share: request.Mode != store.Exclusive, Terms: request.Terms}
	w.Ended = now
	w.OutOfTurn = answer.OutOfTurn || answer.Verdict == store.HandedOff && request.Nested
	return finished
}

func (w *waiter) afterRefusal(refusal *store.Refusal, now time.Time) state {
	if refusal.Recovering && w.plan.beside() != "" {
		w.plan.Outer.Restore()
		w.Refusal, w.Fault = nil, &store.Fault{Err: errors.New("the server is recovering"), Fate: store.Answered, Recovering: refusal.Remaining}
		w.failures++
		w.due = now.Add(retry.Backoff(w.failures))
		return backingOff
	}
	w.Refusal, w.RefusedAt = refusal, now
	w.Fault, w.failures = nil, 0
	w.Refused = true
	w.Contended = w.Contended || !refusal.Recovering
	if refusal.Full || now.Sub(w.began) >= w.plan.Wait {
		return finished
	}
	if !w.placeEnds.IsZero() && now.After(w.placeEnds) {
		// An outage has outlasted the place, so this request may have joined the queue at its end.
		w.replaceClaim(w.inOldPlace(now))
		w.due = now
		return queued
	}
	if w.plan.Request.Queue {
		w.placeEnds = w.Sent.Add(w.plan.place())
	}
	if pollsAtHead(refusal) {
		w.headPolls++
	}
	w.due = now.Add(w.plan.gapAfter(refusal, now.Sub(w.Sent), w.headPolls))
	return queued
}

func (w *waiter) afterFault(fault *store.Fault, now time.Time) state {
	w.Refusal, w.Fault = nil, fault
	w.failures++
	if retry.GivesUp(w.plan.Wait > 0, w.failures, fault) {
		return finished
	}
	w.due = now.Add(retry.Backoff(w.failures))
	return backingOff
}

// deadline is when the wait or the patience with a silent server ends.
func (w *waiter) deadline() time.Time {
	limit := w.plan.Wait
	if w.Refusal == nil {
		limit = max(limit, w.answerBy.Sub(w.began))
	}
	if !w.plan.GiveUpBy.IsZero() {
		limit = min(limit, w.plan.GiveUpBy.Sub(w.began))
	}
	if w.state == queued {
		// The server owes nothing. Any time beyond the next request will do for a wait that has no end.
		return w.began.Add(min(limit, w.due.Sub(w.began)+store.MaxSpan))
	}
	return w.began.Add(min(limit, w.silentSince.Sub(w.began)+retry.SilenceLimit))
}

func (w *waiter) nextWake() time.Time {
	if deadline := w.deadline(); deadline.Before(w.due) {
		return deadline
	}
	return w.due
}

// explainDeadline blames the server's silence, unless the wait is simply over or a fault is known.
func (w *waiter) explainDeadline(now time.Time) {
	waitedOut := w.Refusal != nil && now.Sub(w.began) >= w.plan.Wait
	if !waitedOut && w.Fault == nil {
		w.Refusal, w.Fault = nil, retry.Silence(now.Sub(w.silentSince))
	}
}

// news keeps what has come of a waiter's latest request until the waiter looks.
type news struct {
	ring         chan struct{}
	takesHandOff bool

	mu       sync.Mutex
	number   int // of the latest request
	answer   store.Answer
	answered bool
	nudged   bool // since that request
}

func newNews(takesHandOff bool) *news {
	return &news{ring: make(chan struct{}, 1), takesHandOff: takesHandOff}
}

// expectNext forgets everything, and returns the number of the next request.
func (n *news) expectNext() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.number++
	n.answered, n.nudged = false, false
	return n.number
}

// Hear takes a notice that cannot stand for the latest request's reply as a reason to ask again.
func (n *news) Hear(answer store.Answer) {
	n.mu.Lock()
	isLatest := answer.Number == n.number
	hasHandOff := n.answered && n.answer.Verdict == store.HandedOff
	switch {
	case answer.Verdict == store.Nudged, answer.Verdict == store.Evicted:
		n.nudged = true
	case answer.Verdict == store.HandedOff && (!isLatest || !n.takesHandOff):
		n.nudged = true
	case isLatest && !hasHandOff: // a hand-off may overtake the refusal
		n.answer, n.answered = answer, true
	}
	n.mu.Unlock()
	select {
	case n.ring <- struct{}{}:
	default:
	}
}

func (n *news) take() (answer store.Answer, answered, nudged bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	answered = n.answered
	n.answered = false
	return n.answer, answered, n.nudged
}
