package waiting

import (
	"math/rand/v2"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

const (
	// answerAllowance is how long the server has to answer, however short the wait.
	answerAllowance = time.Second
	// tryLimit is that for a caller that does not wait for the lock, and so has named no limit of its own.
	tryLimit = 4500 * time.Millisecond
	// pauseThreshold is how late a waiter must wake to conclude that its process was paused.
	pauseThreshold = time.Second
	// The head of the queue polls this often when nothing will notify it, and the others by their position.
	headPollGap, gapPerPosition = 40 * time.Millisecond, 100 * time.Millisecond
	// maxPollGap keeps a waiter with no subscription from being taken for dead.
	maxPollGap = 800 * time.Millisecond
)

// startClocks gives the server its full time to answer.
func (w *waiter) startClocks(now time.Time) {
	allowance := answerAllowance
	if w.plan.Wait <= 0 {
		allowance = tryLimit
	}
	w.silentSince, w.answerBy = now, now.Add(allowance)
}

// gapAfter is the time to the next heartbeat or poll, or until a holder's time runs out. Only the head of the
// queue keeps pace with the holder: whoever asks first serves those ahead of it, so the rest are there in case
// the head has died.
func (w *waiter) gapAfter(refusal *store.Refusal, now time.Time) time.Duration {
	if poll := w.plan.Poll; poll > 0 {
		return poll - poll/10 + rand.N(poll/5+1) // so that pollers do not fall into step
	}
	gap, turn := w.Sent.Add(w.heartbeat()).Sub(now), time.Duration(refusal.Position)*gapPerPosition
	if refusal.Change >= 0 {
		gap = min(gap, max(refusal.Change+time.Millisecond, turn))
	}
	switch {
	case refusal.Notified && !refusal.Silent:
		return gap
	case refusal.Pause > 0:
		return min(gap, refusal.Pause)
	case refusal.Position == 0:
		w.polls++
		return min(gap, retry.Jitter(min(time.Millisecond<<min(w.polls, 6), headPollGap)))
	case refusal.Notified:
		return min(gap, turn)
	}
	return min(gap, turn, maxPollGap)
}

// heartbeat is how often a place in the queue is renewed.
func (w *waiter) heartbeat() time.Duration { return min(w.plan.Request.Terms.TTL, store.MaxPlace) / 3 }

// patience is how long a request may go unanswered before another replaces it. One dead connection must cost
// neither the place in the queue nor the call, whatever the Redis client's read timeout.
func (w *waiter) patience(now time.Time) time.Duration {
	least := answerAllowance
	if w.plan.Request.Replicas > 0 {
		least += store.MaxReplicaWait
	}
	return max(min(w.heartbeat(), w.deadline().Sub(now)/2), least, now.Sub(w.silentSince))
}

// deadline is when the wait or the patience with a silent server ends.
func (w *waiter) deadline() time.Time {
	limit := w.plan.Wait
	if w.Refusal == nil {
		limit = max(limit, w.answerBy.Sub(w.began))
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
