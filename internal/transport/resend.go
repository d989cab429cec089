package transport

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// A Policy says how hard Resend tries.
type Policy struct {
	// Limit bounds the whole call.
	Limit time.Duration
	// Persist rides out passing faults until Limit. Without it only a migrating slot is waited for: other
	// faults get a few tries, or one where no connection can be had.
	Persist bool
	// Patience is how long a request may go unanswered before another is sent beside it. It doubles each time.
	// Zero is for requests that must not overtake each other.
	Patience time.Duration
	// Pulse, if set, makes a quick first answer cheaper.
	Pulse *Pulse
}

// GivesUp reports whether err, the latest of a number of failures in a row, ends the call.
func (p Policy) GivesUp(failures int, err error) bool {
	const fewTries = 3
	return Lasting(err) || !p.Persist && !Migrating(err) && (failures >= fewTries || Unreached(err))
}

// Backoff is the pause after a number of failures in a row.
func Backoff(failures int) time.Duration {
	return Jitter(min(5*time.Millisecond<<min(failures, 7), 500*time.Millisecond))
}

// Jitter returns between half of d and d, so that clients that failed together do not retry together.
func Jitter(d time.Duration) time.Duration { return d - rand.N(d/2+1) }

// Resend calls send until it reports success or the policy gives up. send must not block. resent says that
// more than one request went out, so the one that answered may not be the first that ran.
func Resend[T any](ctx context.Context, policy Policy, send func(done func(T, error))) (value T, resent bool, err error) {
	type outcome struct {
		value T
		err   error
	}
	const maxUnanswered = 3
	outcomes := make(chan outcome, maxUnanswered)
	done := func(value T, err error) { outcomes <- outcome{value, err} }
	if err := ctx.Err(); err != nil {
		return value, false, err
	}

	send(done)
	left := policy.Limit
	if policy.Pulse != nil {
		left -= pulseGap
		select {
		case o := <-outcomes:
			if o.err == nil {
				return o.value, false, nil
			}
			outcomes <- o
		case <-policy.Pulse.Next():
		}
	}

	unanswered, failures, deadline := 1, 0, time.Now().Add(left)
	timer := time.NewTimer(policy.Limit)
	defer timer.Stop()
	wakeIn := func(d time.Duration) { timer.Reset(min(d, time.Until(deadline))) }
	awaitAnswer := func() {
		if policy.Patience > 0 && unanswered < maxUnanswered {
			wakeIn(policy.Patience << (unanswered - 1))
		} else {
			wakeIn(policy.Limit)
		}
	}
	for awaitAnswer(); ; {
		select {
		case o := <-outcomes:
			if o.err == nil {
				return o.value, resent, nil
			}
			unanswered--
			failures++
			if err = o.err; policy.GivesUp(failures, err) {
				return value, resent, err
			}
			wakeIn(Backoff(failures))
		case <-timer.C:
			if time.Now().Before(deadline) {
				send(done)
				unanswered, resent = unanswered+1, true
				awaitAnswer()
				continue
			}
			if err == nil {
				err = fmt.Errorf("no answer within %s", policy.Limit)
			}
			return value, resent, err
		case <-ctx.Done():
			return value, resent, ctx.Err()
		}
	}
}
