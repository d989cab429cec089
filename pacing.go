package holdfast

import (
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// When an acquisition asks again, and when it stops asking.

const (
	// silenceLimit is how long a caller goes without a usable answer before it gives up.
	silenceLimit = 20 * time.Second
	// answerAllowance is how long the server has to answer, however short the wait.
	answerAllowance = time.Second
	// The head of the queue polls this often when nothing will notify it, and the others by their position.
	headPollGap, pollGapPerPosition, maxPollGap = 40 * time.Millisecond, 100 * time.Millisecond, 800 * time.Millisecond
)

// nextRequest is at the next heartbeat or poll, or when a holder's time runs out.
func (a *acquisition) nextRequest(answer protocol.Answer, now time.Time) time.Time {
	gap := a.sent.Add(a.heartbeat()).Sub(now)
	if answer.Change >= 0 {
		gap = min(gap, answer.Change+time.Millisecond)
	}
	switch {
	case answer.Notified:
	case answer.Pause > 0:
		gap = min(gap, answer.Pause)
	case answer.Position == 0:
		gap = min(gap, transport.Jitter(min(2*time.Millisecond<<min(a.headPolls, 5), headPollGap)))
		a.headPolls++
	default:
		gap = min(gap, time.Duration(answer.Position)*pollGapPerPosition, maxPollGap)
	}
	return now.Add(gap)
}

// patience is how long a request may go unanswered before another replaces it. One dead connection must not
// cost the place in the queue, whatever the Redis client's read timeout.
func (a *acquisition) patience(now time.Time) time.Duration {
	if a.client.isQuorum {
		// It resends by itself, and the undoing of a replaced attempt could free the grant of the next.
		return silenceLimit
	}
	least := answerAllowance
	if a.settings.replicas > 0 {
		least += transport.MaxReplicaWait
	}
	return max(a.heartbeat(), least, now.Sub(a.silentSince))
}

func (a *acquisition) heartbeat() time.Duration { return min(a.settings.ttl, protocol.MaxPlace) / 3 }

// deadline is when the wait or the patience with a silent server ends.
func (a *acquisition) deadline() time.Time {
	wait, silence := a.settings.wait, a.silentSince.Add(silenceLimit)
	switch {
	case a.refusal == nil:
		wait = max(wait, answerAllowance)
	case !a.inFlight:
		silence = time.Now().Add(silenceLimit) // the server owes no answer, however long this process was paused
	}
	if !a.request.Queue || silence.Sub(a.began) < wait {
		return silence
	}
	return a.began.Add(wait)
}

func (a *acquisition) nextWake() time.Time {
	if deadline := a.deadline(); deadline.Before(a.due) {
		return deadline
	}
	return a.due
}
