package waiting

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

const (
	// answerAllowance is how long the server has to answer, however short the wait.
	answerAllowance = time.Second
	// TryLimit is that for a caller that does not wait for the lock, and so has named no limit of its own.
	TryLimit = 4500 * time.Millisecond
	// The head of the queue polls this often when nothing will notify it, and the others by their position.
	headPollGap, gapPerPosition = 40 * time.Millisecond, 100 * time.Millisecond
	// maxPollGap keeps a waiter with no subscription from being taken for dead.
	maxPollGap = 800 * time.Millisecond
)

// A Plan is what a caller asks for, and how it waits.
type Plan struct {
	Request store.Request
	// Wait is how long to go on. If it is not above zero, the first refusal ends the wait.
	Wait time.Duration
	// GiveUpBy, if set, ends the wait whatever the server owes. It is for a call that waits several times.
	GiveUpBy time.Time
	// Poll, if set, is how often to ask, for a request that takes no place in the queue.
	Poll time.Duration
	// Limit, if set, gives a semaphore's limit for each request.
	Limit func() int
	// Grace is the part of the TTL that the holder will not use.
	Grace time.Duration
	// Renews says that the lease will be renewed, so that a grant for less than the TTL will do.
	Renews bool
	// Outer is set for a read that is nested in the caller's own share of the same read lock.
	Outer Share

	// report, if set, is told of every refusal and fault.
	report func(Outcome)
}

// A Share is a lease on a read lock. While it is valid no writer is, so a nested read need not wait for a recovery window.
type Share interface {
	// ID is empty once the lease has ended.
	ID() string
	// Restore has the lease put its grant back soon, if that is missing.
	Restore()
}

func (p *Plan) beside() string {
	if p.Outer == nil {
		return ""
	}
	return p.Outer.ID()
}

// takesHandOff reports whether a notice is as good as a reply. It grants only what is left of a place, says
// nothing of replicas, and does not tell whether a run-once job still needs a run.
func (p *Plan) takesHandOff() bool {
	placeIsEnough := p.Renews && p.Request.Terms.TTL <= store.MaxPlace
	return placeIsEnough && p.Request.Replicas == 0 && !p.Request.Job
}

// limit is the semaphore's for a request that is made now.
func (p *Plan) limit() int {
	if p.Limit != nil {
		return p.Limit()
	}
	return p.Request.Limit
}

// allowance is how long the server has for its first answer.
func (p *Plan) allowance() time.Duration {
	if p.Wait <= 0 {
		return TryLimit
	}
	return answerAllowance
}

// deadline is when a caller that gets no answer will leave.
func (p *Plan) deadline(ctx context.Context, began time.Time) time.Time {
	end := began.Add(min(max(p.Wait, p.allowance()), store.MaxSpan))
	if !p.GiveUpBy.IsZero() && p.GiveUpBy.Before(end) {
		end = p.GiveUpBy
	}
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(end) {
		return deadline
	}
	return end
}

// place is how long a place in the queue lasts without a request.
func (p *Plan) place() time.Duration { return min(p.Request.Terms.TTL, store.MaxPlace) }

// heartbeat is how often a place in the queue is renewed.
func (p *Plan) heartbeat() time.Duration { return p.place() / 3 }

// patience is how long a request may go unanswered before another replaces it, given the time that the call has left
// and for how long the server has been silent. One dead connection must cost neither the place in the queue nor the
// call, whatever the Redis client's read timeout.
func (p *Plan) patience(left, silent time.Duration) time.Duration {
	least := answerAllowance
	if p.Request.Replicas > 0 {
		least += store.MaxReplicaWait
	}
	return max(min(p.heartbeat(), left/2), least, silent)
}

// gapAfter is the time from a refusal to the next heartbeat or poll, or until a holder's time runs out. The request
// was sent some time ago, and the waiter has polled so many times at the head of the queue.
//
// Only the head keeps pace with the holder: whoever asks first serves those ahead of it, so the rest are there in
// case the head has died.
func (p *Plan) gapAfter(refusal *store.Refusal, sentAgo time.Duration, headPolls int) time.Duration {
	if p.Poll > 0 {
		return p.Poll - p.Poll/10 + rand.N(p.Poll/5+1) // so that pollers do not fall into step
	}
	gap := p.heartbeat() - sentAgo
	turn := time.Duration(refusal.Position) * gapPerPosition
	if refusal.Change >= 0 {
		gap = min(gap, max(refusal.Change+time.Millisecond, turn))
	}
	switch {
	case pollsAtHead(refusal):
		return min(gap, retry.Jitter(min(time.Millisecond<<min(headPolls, 6), headPollGap)))
	case refusal.Notified && !refusal.Silent:
		return gap
	case refusal.Pause > 0:
		return min(gap, refusal.Pause)
	case refusal.Notified:
		return min(gap, turn)
	}
	return min(gap, turn, maxPollGap)
}

func pollsAtHead(refusal *store.Refusal) bool {
	willBeTold := refusal.Notified && !refusal.Silent
	return refusal.Position == 0 && refusal.Pause == 0 && !willBeTold
}
