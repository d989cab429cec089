package retry

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// A Policy says how hard Do tries.
type Policy struct {
	// Limit bounds the whole call.
	Limit time.Duration
	// Persist rides out passing faults until Limit, and a change of password.
	Persist bool
	// Patience is how long a request may go unanswered before another is sent beside it. It doubles each time.
	Patience time.Duration
	// Pulse, if set, makes a quick first answer cheaper.
	Pulse *Pulse
	// Lane, if set, is where the requests wait for their turn. Time in a lane that moves does not count against Limit.
	Lane interface{ LastMoved() time.Time }
}

// Briefly is for a caller that would rather hear of an outage than wait for its end.
var Briefly = Policy{Limit: SilenceLimit, Patience: 2 * time.Second}

// maxUnanswered is how many requests of one call may be out at once.
const maxUnanswered = 3

// A Try is one of the requests of a call of Do.
type Try[T any] struct {
	outcomes chan outcome[T]

	mu        sync.Mutex
	departed  time.Time // zero while it waits for its turn
	calledOff bool
}

type outcome[T any] struct {
	try   *Try[T]
	value T
	fault *store.Fault
}

// Depart says that the request's turn has come, and reports whether anybody still waits for its answer.
func (t *Try[T]) Depart() bool { return t.DepartAt(time.Now()) }

// DepartAt is Depart for a caller that has read the clock.
func (t *Try[T]) DepartAt(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.departed.IsZero() && !t.calledOff {
		t.departed = now
	}
	return !t.departed.IsZero()
}

// Done is called once, and does not block.
func (t *Try[T]) Done(value T, fault *store.Fault) { t.outcomes <- outcome[T]{t, value, fault} }

func (t *Try[T]) departure() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.departed
}

func (t *Try[T]) callOff() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calledOff = true
}

// Do calls send until a try succeeds or the policy gives up. send must not block. resent says that more than one
// request went out, so the one that answered may not be the first that ran.
//
// While a try waits for its turn no other is made, since that would only lengthen the wait.
func Do[T any](ctx context.Context, policy Policy, send func(*Try[T])) (value T, resent bool, fault *store.Fault) {
	if err := ctx.Err(); err != nil {
		return value, false, &store.Fault{Err: err, Fate: store.NotSent}
	}
	first := &Try[T]{outcomes: make(chan outcome[T], maxUnanswered)}
	send(first)
	if policy.Pulse != nil {
		policy.Limit -= PulseGap
		select {
		case o := <-first.outcomes:
			if o.fault == nil {
				return o.value, false, nil
			}
			first.outcomes <- o
		case <-policy.Pulse.Next():
		}
	}
	began := time.Now()
	c := call[T]{Policy: policy, began: began, outcomes: first.outcomes, latest: first, inLaneSince: began, unanswered: 1, due: began.Add(policy.Patience)}
	value, fault = c.persevere(ctx, send)
	return value, c.resent, fault
}

// A call is the state of Do once the first try has failed or is slow.
type call[T any] struct {
	Policy
	began, due time.Time // due is when the next try may be made
	outcomes   chan outcome[T]
	latest     *Try[T] // nil once it has its outcome
	// inLaneSince is from when on that try's time in the lane has yet to be excused.
	inLaneSince          time.Time
	unanswered, failures int
	resent               bool
}

func (c *call[T]) persevere(ctx context.Context, send func(*Try[T])) (none T, fault *store.Fault) {
	timer := time.NewTimer(c.Patience)
	defer timer.Stop()
	defer c.callOffLatest()
	for {
		timer.Reset(min(time.Until(c.due), time.Until(c.deadline())))
		select {
		case <-ctx.Done():
			return none, &store.Fault{Err: ctx.Err()}
		case o := <-c.outcomes:
			if o.fault == nil {
				return o.value, nil
			}
			fault = o.fault
			c.noteFailure(o.try)
			if ridesOut := c.Persist && fault.PasswordChanged; !ridesOut && GivesUp(c.Persist, c.failures, fault) {
				return none, fault
			}
		case now := <-timer.C:
			c.excuseTimeInLane()
			if !now.Before(c.deadline()) {
				if fault == nil {
					fault = Silence(c.Limit)
				}
				return none, fault
			}
			if c.mayTryAgain(now) {
				c.latest = &Try[T]{outcomes: c.outcomes}
				c.inLaneSince = now
				c.unanswered++
				c.resent = true
				c.due = now.Add(c.patience())
				send(c.latest)
			}
		}
	}
}

func (c *call[T]) deadline() time.Time { return c.began.Add(c.Limit) }

func (c *call[T]) patience() time.Duration { return c.Patience << max(c.unanswered-1, 0) }

func (c *call[T]) noteFailure(try *Try[T]) {
	c.excuseTimeInLane()
	if try == c.latest {
		c.latest = nil
	}
	c.unanswered--
	c.failures++
	c.due = time.Now().Add(Backoff(c.failures))
}

// excuseTimeInLane stops the call's clock up to when the lane last moved with the latest try in it.
func (c *call[T]) excuseTimeInLane() {
	if c.Lane == nil || c.latest == nil {
		return
	}
	until := c.Lane.LastMoved()
	if departed := c.latest.departure(); !departed.IsZero() && departed.Before(until) {
		until = departed
	}
	if until.After(c.inLaneSince) {
		c.began = c.began.Add(until.Sub(c.inLaneSince))
		c.inLaneSince = until
	}
}

// mayTryAgain reports whether another try is due. If not, it says when to look again.
func (c *call[T]) mayTryAgain(now time.Time) bool {
	switch {
	case now.Before(c.due):
	case c.unanswered == maxUnanswered:
		c.due = c.deadline()
	case c.latest == nil:
		return true
	case c.latest.departure().IsZero():
		c.due = now.Add(c.patience())
	default:
		c.due = c.latest.departure().Add(c.patience())
		return !now.Before(c.due)
	}
	return false
}

func (c *call[T]) callOffLatest() {
	if c.latest != nil {
		c.latest.callOff()
	}
}
